-- Grants the right to render a page and store it, or says why not.
local page, lock, route, waiting, shared = unpack(KEYS, OWN_KEYS)
local id, holder, milliseconds, replacing, asked = unpack(ARGV, 1, 5)

local token, route_token, plan, stamp, replayed, limit =
  unpack(redis.call('HMGET', state, 'token', 'token:' .. id, 'plan:' .. id, 'stamp', 'replayed', 'limit'))
local confirmed = token and redis.call('GET', live) == token
-- This comes first, since a shard of another format is never intact.
if confirmed and not plan then
  redis.call('HSET', state, 'reader:' .. FORMAT, now()) -- for `status`
  return {'unknown-route'}
end
if not intact() then return {'unconfirmed'} end
local stored = header(page)
local is_present = stored.id and stored.token == token and stored.route_token == route_token
if not confirmed then
  -- Only a page whose site has allowed it may stand in for an error, with no worker to vouch for it.
  if not is_present or stored.stale_if_error == 0 then return {'unconfirmed'} end
  return {'unconfirmed-page', redis.call('GET', page), (now() - number('confirmed')) / 1000}
end
count_uses(6)
if not route_token then return {'untracked', plan} end
if limit == '0' then return {'full'} end

-- Hits read the route's token from this key, and not from the state. Writing it here also restores it after an
-- eviction.
redis.call('SET', route, route_token .. recalls(id))

-- Another reader's overtaken render may be shared, if it began after this caller first asked: it is as new as the
-- caller's own would have been. Its value starts with when it began, and how many plans had been suspended by its end.
local function shared_render()
  local head = redis.call('GETRANGE', shared, 0, 16 + 2 * TOKEN_LENGTH - 1)
  if head == '' then return nil end
  local began, suspensions = struct.unpack('>dd', head)
  local same_plans = suspensions == number('suspensions') and head:sub(17) == token .. route_token
  if same_plans and began > tonumber(asked) then return {'shared', redis.call('GETRANGE', shared, 16, -1)} end
end

local function already_stored()
  if is_present and stored.id ~= replacing then return {'stored', '', now()} end
end

local function is_busy_or_failed(key)
  local held = key and redis.call('GET', key)
  return held and (held:sub(1, 1) ~= '!' or held:sub(1, 6) == '!error')
end

-- Pages that the site has lately failed to render are retried one at a time. `retrying` names the lock of the latest
-- attempt. Storing any page removes that field, since the site then works again.
local has_failed = is_present and now() / 1e6 - stored.failed < FAILED_SECONDS
local function failing()
  if not has_failed then return nil end
  if is_busy_or_failed(lock) or is_busy_or_failed(redis.call('HGET', state, 'retrying')) then return {'failing'} end
end

local function locked()
  local held = redis.call('GET', lock)
  if held and held:sub(1, 1) == '!' then return {'hit-for-pass', held:sub(2)} end
  if held and holder ~= '' and held ~= holder then
    redis.call('SET', waiting, '', 'PX', milliseconds)
    return {'busy', held, now()}
  end
end

local denial = already_stored() or asked ~= '0' and shared_render() or failing() or locked()
if denial then return denial end
if holder ~= '' then redis.call('SET', lock, holder, 'PX', milliseconds) end
if holder ~= '' and has_failed and redis.call('HEXISTS', state, 'retrying') == 1 then
  redis.call('HSET', state, 'retrying', lock)
end

-- A render may read a replica, so it is only as new as what they have all replayed.
return {'granted', plan, token .. route_token .. recalls(id), replayed or stamp, replayed and 1 or 0, now()}
