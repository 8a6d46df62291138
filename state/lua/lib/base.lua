-- Starts every script. ARGV[1] holds the named arguments, as JSON. An argument that is a payload holds its
-- place in ARGV. Times are the server's, in milliseconds.
local args = cjson.decode(ARGV[1])

local meta = redis.call('HMGET', key.meta, 'format', 'clock_skip', 'paused', 'cooling_until', 'read_keys', 'write_keys',
  'archive', 'newest')
if meta[1] and meta[1] ~= FORMAT then return redis.error_reply('PERDURE_FORMAT ' .. meta[1]) end

-- Each list of keys' ids is one text, with commas between them. An empty namespace takes its first writer's key.
for id in string.gmatch(meta[5] or '', '%w+') do
  if not string.find(HELD_KEYS, id, 1, true) then return redis.error_reply('PERDURE_KEY_MISSING ' .. id) end
end
if WRITES and meta[1] and not args.any_key and not string.find(meta[6] or 'none', WRITE_KEY, 1, true) then
  return redis.error_reply('PERDURE_KEY_REFUSED ' .. WRITE_KEY .. ' ' .. (meta[6] or 'none'))
end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
-- Redis formats a number anew for each command, and that is slow.
local now_text = clock[1] .. string.format('%03d', now % 1000)
-- Tests skip long waits by moving the timers' clock. Leases and deadlines keep the true one.
local timer_now = now + (tonumber(meta[2]) or 0)

-- What must be forgotten between calls that share one run of a script.
local between_calls = {}

-- For the hashes that only a worker's registration writes.
local settings = {}
local function setting(hash, field)
  local known = settings[hash] or {}
  settings[hash] = known
  if known[field] == nil then known[field] = redis.call('HGET', hash, field) end
  return known[field]
end

local function stamp_format()
  if meta[1] then return end
  meta[1] = redis.call('HSET', key.meta, 'format', FORMAT)
  if WRITE_KEY ~= 'none' then redis.call('HSET', key.meta, 'read_keys', WRITE_KEY, 'write_keys', WRITE_KEY) end
end

-- A hint to whoever listens. Listeners also poll, so a user without channel rights loses only speed.
local announced = {}
local function announce(channel)
  if announced[channel] then return end
  announced[channel] = true
  redis.pcall('PUBLISH', channel, '')
end

