#!lua flags=allow-oom
-- Delete entries of a task that has restarted, and the large values that only they had.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local residence = require('lib.sessions.residence')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

-- The references in the entries that came after the caller's read.
local function used_since(session, head)
  local state = call.bookmark
  repeat
    if budget.is_spent() then call.again() end
    local entries = journal.range(session, '(' .. (state.read or head))
    for _, entry in ipairs(entries) do
      if values.is_large(entry.data) then state[entry.data] = true end
      if values.is_large(entry.extra) then state[entry.extra] = true end
      state.read = entry.id
    end
  until #entries < journal.CHUNK
  return state
end

---@param args worker.trim
---@return boolean
return function(args)
  local step = steps.held_by(args.lease)
  if not step then return false end
  residence.need(step.session)
  local used, ids = used_since(step.session, args.head), {}
  for i, entry in ipairs(args.entries) do
    ids[i] = entry.id
    for _, reference in ipairs(entry.values) do
      if not used[reference] then redis.call('HDEL', keys.values(step.session), reference) end
    end
  end
  journal.delete(step.session, ids)
  return true
end
