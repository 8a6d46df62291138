-- A session's journal, and the large values beside it.
--include residence
local AT, REFERENCE_BYTES = 64, 65

-- A large payload is stored here, and its reference is returned.
local function store(session, payload)
  if not payload or string.byte(payload) ~= AT then return payload end
  local reference = string.sub(payload, 1, REFERENCE_BYTES)
  redis.call('HSETNX', key.values .. session, reference, string.sub(payload, REFERENCE_BYTES + 1))
  return reference
end

-- Take the payload at a place in ARGV.
local function keep(session, place)
  return place and store(session, ARGV[place])
end

local function whole(session, payload)
  if not payload then return '' end
  if string.byte(payload) ~= AT then return payload end
  return redis.call('HGET', key.values .. session, payload) or need(session) or payload
end

-- A large value belongs to one session, so another gets a copy.
local function copy(from_session, to_session, payload)
  if not payload or string.byte(payload) ~= AT then return payload or nil end
  return store(to_session, payload .. whole(from_session, payload))
end

-- Every entry has the same fields, so that Redis stores their names once.
local function record(run, event, data, extra)
  event.v = 1
  announce(key.live .. run.session)
  return redis.call('XADD', key.journal .. run.session, next_entry_id(run.session),
    'run', run.id, 'event', cjson.encode(event), 'data', data or '', 'extra', extra or '')
end

-- An entry's event (as JSON), data, extra and run.
local function read_entry(session, id)
  need(session)
  local entry = redis.call('XRANGE', key.journal .. session, id, id)[1]
  if entry then return entry[2][4], entry[2][6], entry[2][8], entry[2][2] end
end

local function decode_record(text)
  local readable, decoded = pcall(cjson.decode, text)
  if readable and type(decoded) == 'table' then return decoded end
end

-- The run's first event from the entry `since` on that `matches`, and its payload.
local function find_event(run, since, matches)
  need(run.session)
  while true do
    local entries = redis.call('XRANGE', key.journal .. run.session, since, '+', 'COUNT', 200)
    for _, entry in ipairs(entries) do
      local event = entry[2][2] == run.id and decode_record(entry[2][4])
      if event and matches(event) then return event, entry[2][6] end
    end
    if #entries < 200 then return nil end
    since = '(' .. entries[#entries][1]
  end
end
