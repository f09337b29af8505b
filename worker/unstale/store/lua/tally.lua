-- Adds one reader's report to what traffic.py describes. Visitors choose names and URLs, so each key is cut to a size.
local totals, names, new_totals, new_names, bypasses, site_names, reader_kind, release_heard = unpack(KEYS, OWN_KEYS)
local report, seconds, release = cjson.decode(ARGV[1]), ARGV[2], ARGV[3]
if redis.call('EXISTS', state) == 0 then return end -- no worker has been here

-- What the pace of refreshes rests on: see queue.py.
redis.call('HINCRBY', state, 'hits', report.hits)
redis.call('HINCRBY', state, 'trips', report.trips)

-- During a rolling deploy, two releases report by turns. So a release counts as newly deployed only if no reader has
-- reported it lately.
if release ~= '' then
  local was_heard = redis.call('SET', release_heard, '', 'EX', 600, 'GET')
  local last = redis.call('HGET', state, 'release')
  if last and last ~= release and not was_heard then redis.call('HSET', state, 'deployed', release) end
  redis.call('HSET', state, 'release', release)
end

local DAY, room = 86400, number('limit') * TRAFFIC_SHARE

-- How many entries to keep, if each has `bytes` of the room.
local function fitting(bytes, most)
  return math.max(16, math.min(most, math.floor(room / bytes)))
end

local function keep_highest(key, command, scores, most, life)
  if not next(scores) then return end
  for member, score in pairs(scores) do redis.call(command, key, score, member) end
  redis.call('ZREMRANGEBYRANK', key, 0, -most - 1)
  redis.call('EXPIRE', key, life)
end

for _, key in ipairs({totals, new_totals}) do keep_highest(key, 'ZINCRBY', report.totals, 10000, seconds) end
for _, key in ipairs({names, new_names}) do keep_highest(key, 'ZINCRBY', report.names, fitting(4000, 100), seconds) end
keep_highest(site_names, 'ZADD', report.site_names, fitting(1000, 500), 30 * DAY)
if report.kind ~= '' then redis.call('SET', reader_kind, report.kind, 'EX', DAY) end

if not next(report.bypasses) then return end
for field, bypass in pairs(report.bypasses) do
  if bypass == '' then redis.call('HDEL', bypasses, field) else redis.call('HSET', bypasses, field, bypass) end
end
local excess = redis.call('HLEN', bypasses) - fitting(1000, 5000)
if excess > 0 then redis.call('HDEL', bypasses, unpack(redis.call('HRANDFIELD', bypasses, excess))) end
redis.call('EXPIRE', bypasses, DAY)
