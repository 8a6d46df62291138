#!lua flags=no-writes
-- One stretch of the runs that match, newest first, from the shortest list that holds them all.
local budget = require('lib.core.budget')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local positions = require('lib.core.positions')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')

local STRETCH, FEW = 500, 500

---@param args queries.list
local function of_session(args)
  local found, id = {}, redis.call('HGET', keys.about(args.session), 'latest')
  local resumed = args.before and runs.load(positions.member(args.before))
  if resumed and resumed.session == args.session then id = resumed.previous end
  while id and id ~= '' and #found < STRETCH do
    local run = runs.load(id)
    if not run then break end
    found[#found + 1], id = positions.of(run.accepted, id), run.previous
  end
  return found
end

-- The runs that have a step in the place, and the top runs of their trees. Returns nothing if they are many.
---@param args queries.list
local function of_place(args)
  local indexes, count, found, seen = {}, 0, {}, {}
  if args.places.running then
    for i, holder in ipairs(redis.call('ZRANGE', keys.holders(), 0, -1)) do
      indexes[i] = keys.held(holder)
    end
  elseif args.places.parked or args.places.uncertain then
    indexes[1] = args.places.parked and keys.parked() or keys.uncertain()
  else
    return nil
  end
  for _, index in ipairs(indexes) do
    count = count + redis.call('ZCARD', index)
  end
  if count > FEW then return nil end
  ---@param run Run?
  local function add(run)
    if not run or seen[run.id] then return end
    local at = positions.of(run.accepted, run.id)
    seen[run.id] = true
    if not args.before or positions.precedes(at, args.before) then found[#found + 1] = at end
    add(run.root and runs.load(run.root))
  end
  for _, index in ipairs(indexes) do
    for _, ref in ipairs(redis.call('ZRANGE', index, 0, -1)) do
      add(runs.load((steps.split(ref))))
    end
  end
  table.sort(found, function(left, right) return positions.precedes(right, left) end)
  return found
end

---@param args queries.list
local function of_shortest_index(args)
  local shortest, owner = keys.runs(), args.owner or (args.scope and args.scope.owner)
  local function consider(index)
    if index and redis.call('ZCARD', index) < redis.call('ZCARD', shortest) then shortest = index end
  end
  consider(args.batch and keys.batch(args.batch))
  consider(args.name and keys.runs_by('name:' .. args.name))
  consider(owner and keys.runs_by('owner:' .. owner))
  consider(args.status == 'unfinished' and keys.active())
  consider((args.status == 'failed' or args.status == 'cancelled') and keys.runs_by('status:' .. args.status))
  return positions.before(shortest, args.before, STRETCH)
end

-- The caller reads each run that is found, and drops those that only may have matched.
---@param run Run
local function may_have_place(run, wanted)
  local few = redis.call('EXISTS', keys.attention(run.id)) == 0 and steps.if_few(run)
  for _, step in ipairs(few or {}) do
    if wanted[step.place] or (wanted.waiting and (step.mode == 'reconcile' or run.stop)) then return true end
  end
  return not few
end

---@param run Run
---@param args queries.list
local function matches(run, args)
  return (not args.status or args.status == ((run.joined and runs.load(run.joined) or run).status or 'unfinished'))
    and (not args.handlers or args.handlers[run.handler])
    and (not args.batch or run.batch == args.batch)
    and (not args.owner or run.owner == args.owner)
    and runs.in_scope(run, args.scope)
    and (not args.places or may_have_place(run, args.places))
end

-- Its lists tell enough of an archived run, so that a search restores only what it finds.
---@param args queries.list
local function archived_matches(id, args)
  local function listed(index) return redis.call('ZSCORE', index, id) ~= false end
  local scope = args.scope or {}
  return (not args.status or args.status == (listed(keys.runs_by('status:cancelled')) and 'cancelled' or 'done'))
    and (not args.name or listed(keys.runs_by('name:' .. args.name)))
    and (not args.batch or listed(keys.batch(args.batch)))
    and (not args.owner or listed(keys.runs_by('owner:' .. args.owner)))
    and (not scope.owner or listed(keys.runs_by('owner:' .. scope.owner)))
    and (not scope.handlers or runs.in_scope(assert(runs.load(id)), scope))
end

---@param args queries.list
---@return Stretch
return function(args)
  local found, stretch =
    {}, args.session and of_session(args) or args.places and of_place(args) or of_shortest_index(args)
  for _, at in ipairs(stretch) do
    local id, accepted = positions.member(at), journal.time_of(at)
    if args.since and accepted < args.since then return replies.Stretch({ positions = found }) end
    local run = runs.peek(id)
    local is_match = not (args.till and accepted >= args.till)
      and (run and matches(run, args) or not run and residence.archived_run(id) and archived_matches(id, args))
    if is_match then found[#found + 1] = at end
    budget.spend(1)
    if #found == args.limit or budget.is_spent() then return replies.Stretch({ positions = found, last = at }) end
  end
  return replies.Stretch({ positions = found, last = #stretch >= STRETCH and stretch[#stretch] or nil })
end
