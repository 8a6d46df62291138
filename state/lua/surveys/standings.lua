#!lua flags=no-writes
-- How each of as many runs as the budget allows stands, and what it has cost. It restores none from the archive.
local budget = require('lib.core.budget')
local keys = require('declared.keys')
local residence = require('lib.sessions.residence')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')

local HELD = { parked = true, uncertain = true, unreadable = true }

local function state_of(id, json)
  if not json then return residence.archived_run(id) and 'archived' or 'absent' end
  -- Decoding each record would double the time of a large map.
  local ended = string.match(json, '"status":"(%l+)"')
  if ended then return ended end
  local run = runs.peek(id)
  for _, step in ipairs(run and steps.if_few(run) or {}) do
    budget.spend(1)
    if HELD[step.place] then return 'held' end
  end
  return 'unfinished'
end

---@param args surveys.standings
---@return string[]
return function(args)
  local found = {}
  for i, id in ipairs(args.runs) do
    if budget.is_spent() then break end
    budget.spend(0.5)
    local json, cost, unpriced = unpack(redis.call('HMGET', keys.run(id), 'state', 'nano_dollars', 'unpriced'))
    local ended = json and string.match(json, '"ended":(%d+)')
    found[i] = state_of(id, json) .. ' ' .. (cost or '0') .. ' ' .. (unpriced or '0') .. ' ' .. (ended or '0')
  end
  return found
end
