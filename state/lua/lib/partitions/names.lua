-- A key or a business key is used in one partition at a time, which keeps its record as a single server would. A name
-- is 'key:HASH' or 'effect:HASH', which is also that record's key.
--
-- The name's hash gives it a home. If it is used elsewhere, its home has a *reservation* that says where. To use it
-- away from home, a caller gets a *permit* there, then reserves the name, and then acts if the permit still stands.
-- To reserve a name that is reserved for another partition, it first *vacates* that one: this fails if the name is in
-- use there, and voids any permit if it is not. Every reservation has a new version, and replaces only the version that
-- was vacated. state/partitions/names.py makes these calls.
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local outbox = require('lib.partitions.outbox')

local names = {}

names.PERMIT_SECONDS = 600

function names.fork_permits(source, fork) return keys.permit('fork:' .. source .. ':' .. fork) end

function names.home_of(name) return tonumber(string.match(name, ':(%x%x%x%x)'), 16) % call.partitions end

local function is_key(name) return string.sub(name, 1, 4) == 'key:' end

function names.is_in_use(name)
  if is_key(name) then return redis.call('EXISTS', call.prefix .. name) == 1 end
  local owner, entry, erased = unpack(redis.call('HMGET', call.prefix .. name, 'owner', 'entry', 'erased'))
  return (owner or entry or erased) and true
end

-- For a name that is not in use here. Returns nothing if it may be used at once, and otherwise the id of its permit.
function names.request(name)
  local home = names.home_of(name)
  if home == call.partition then return redis.call('EXISTS', keys.reservation(name)) == 1 and '' or nil end
  local id = redis.call('GET', keys.permit(name))
  if id then return id end
  id = clock.next_stamp()
  redis.call('SET', keys.permit(name), id, 'EX', names.PERMIT_SECONDS)
  -- The caller may die once it has made the reservation.
  if is_key(name) then outbox.send_later(1000 * names.PERMIT_SECONDS, home, 'recall', name, call.partition) end
  return id
end

-- Whether a name that is not in use here may be used now.
---@param permit Permit?
function names.may_use(name, permit)
  if call.partitions == 1 then return true end
  if names.home_of(name) == call.partition then return redis.call('EXISTS', keys.reservation(name)) == 0 end
  return permit ~= nil and redis.call('GET', keys.permit(name)) == permit.id
end

-- Call it just before the name's record is written.
---@param permit Permit?
function names.use(name, permit)
  local home = permit and names.home_of(name)
  if not permit or home == call.partition then return end
  redis.call('DEL', keys.permit(name))
  if is_key(name) then return outbox.withdraw(home, 'recall', name, call.partition) end
  -- What the record has from an earlier stay here is out of date.
  if redis.call('HGET', call.prefix .. name, 'since') ~= permit.since then
    redis.call('HSET', call.prefix .. name, 'since', permit.since)
    names.set_cut_as(name, permit.cut_as)
  end
end

function names.set_cut_as(name, cut_as)
  if is_key(name) then return end
  if cut_as then return redis.call('HSET', call.prefix .. name, 'cut_as', cut_as) end
  redis.call('HDEL', call.prefix .. name, 'cut_as')
end

function names.cut_as(name) return not is_key(name) and redis.call('HGET', call.prefix .. name, 'cut_as') or nil end

-- A key's record is gone, so its reservation can go.
function names.forget(name)
  if call.partitions == 1 or names.home_of(name) == call.partition then return end
  outbox.send(names.home_of(name), 'recall', name, call.partition)
end

-- The three messages that take back a reservation which nothing uses.
function names.on_recall(name, partition)
  local reserved_for, version = unpack(redis.call('HMGET', keys.reservation(name), 'partition', 'version'))
  if tonumber(reserved_for) == partition then outbox.send(partition, 'vacate', name, version) end
end

function names.on_vacate(name, version)
  if names.is_in_use(name) then return end
  redis.call('DEL', keys.permit(name))
  outbox.send(names.home_of(name), 'vacated', name, version)
end

function names.on_vacated(name, version)
  if redis.call('HGET', keys.reservation(name), 'version') == version then redis.call('DEL', keys.reservation(name)) end
end

return names
