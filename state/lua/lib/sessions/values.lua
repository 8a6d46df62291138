-- Payloads over 32 KiB are stored beside the journal. Such a payload arrives as '@', its SHA-256 and its content.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local keys = require('declared.keys')
local residence = require('lib.sessions.residence')

local values = {}

local AT, REFERENCE_BYTES = 64, 65

function values.is_large(payload) return payload and string.byte(payload) == AT end

-- Returns the payload itself, or its reference if it is large.
function values.store(session, payload)
  if not payload or string.byte(payload) ~= AT then return payload end
  local reference = string.sub(budget.spend_on(payload), 1, REFERENCE_BYTES)
  redis.call('HSETNX', keys.values(session), reference, string.sub(payload, REFERENCE_BYTES + 1))
  return reference
end

-- The same for one of the call's payloads.
---@param place Payload?
function values.keep(session, place) return place and values.store(session, call.payload(place)) end

function values.whole(session, payload)
  if not payload then return '' end
  if string.byte(payload) ~= AT then return budget.spend_on(payload) end
  return budget.spend_on(redis.call('HGET', keys.values(session), payload)) or residence.need(session) or payload
end

-- A large value belongs to one session, so another gets a copy.
function values.copy(from_session, to_session, payload)
  if not values.is_large(payload) then return payload or nil end
  return values.store(to_session, payload .. values.whole(from_session, payload))
end

return values
