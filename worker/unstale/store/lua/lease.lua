-- Grants the right to render a page and store it, or says why not. A spot check has a lock of its own.
local page, lock, page_lock, route, waiting, shared = unpack(KEYS, 7)
local id, holder, milliseconds, group, release, replacing, asked = unpack(ARGV, 1, 7)

if not intact() then return {'unconfirmed'} end
count_uses(8)
local token, route_token, plan, stamp, replayed, limit =
  unpack(redis.call('HMGET', state, 'token', 'token:' .. id, 'plan:' .. id, 'stamp', 'replayed', 'limit'))
if redis.call('GET', live) ~= token then return {'unconfirmed'} end
if not plan then redis.call('HSET', state, 'reader:' .. FORMAT, now()) end -- for `status`
if not route_token then return {plan and 'untracked' or 'unknown-route', plan} end
if limit == '0' then return {'full'} end

-- Hits read this copy. Writing it here also brings it back after an eviction.
redis.call('SET', route, route_token .. recalls(id))

-- A render that was overtaken is still as new as one's own, if it began after one asked. It is left
-- after two numbers: when it began, and how many plans had been suspended by its end.
local function shared_render()
  local head = redis.call('GETRANGE', shared, 0, 16 + 2 * TOKEN_LENGTH - 1)
  if head == '' then return nil end
  local began, suspensions = struct.unpack('>dd', head)
  local same_plans = suspensions == number('suspensions') and head:sub(17) == token .. route_token
  if same_plans and began > tonumber(asked) then return {'shared', redis.call('GETRANGE', shared, 16, -1)} end
end

local function locked(key)
  local held = redis.call('GET', key)
  if held and held:sub(1, 1) == '!' then return {'unstorable', held:sub(2)} end
  if held and key == lock and holder ~= '' and held ~= holder then
    if lock == page_lock then redis.call('SET', waiting, '', 'PX', milliseconds) end
    return {'busy', held, now()}
  end
end

local function too_many_variants()
  local count = 0
  for _, copy in ipairs(copies_of(group)) do
    if copy.key ~= page and (copy.name .. '#'):sub(1, #release) == release then count = count + 1 end
  end
  if count >= MAX_VARIANTS then return {'too-many-variants'} end
end

local stored, denial = header(page), nil
local served = stored.token == token and stored.route_token == route_token
if replacing ~= '' then
  if not served or stored.id ~= replacing then return {'stored'} end
  delete({read_record(replacing, redis.call('HGET', records, replacing))})
elseif lock ~= page_lock then
  denial = locked(page_lock) or locked(lock)
else
  denial = served and {'stored'} or asked ~= '0' and shared_render() or locked(lock) or too_many_variants()
end
if denial then return denial end
if holder ~= '' then redis.call('SET', lock, holder, 'PX', milliseconds) end

-- A render may read a replica, so it is only as new as what they have all replayed.
return {'granted', plan, token .. route_token, replayed or stamp, replayed and 1 or 0, now()}
