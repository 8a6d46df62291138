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

local function newest_first(left, right) return positions.precedes(right, left) end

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
  table.sort(found, newest_first)
  return found
end

---@param args queries.list
local function of_key(args)
  local id = redis.call('GET', keys.key(args.key))
  local accepted = id and redis.call('ZSCORE', keys.runs(), id)
  local at = accepted and positions.of(accepted, id)
  return { at and (not args.before or positions.precedes(at, args.before)) and at or nil }
end

-- A run that names no tenant is its principal's.
---@param args queries.list
local function of_tenant(args)
  local found = positions.before(keys.runs_by('tenant:' .. args.tenant), args.before, STRETCH)
  local owned, seen = positions.before(keys.runs_by('owner:' .. args.tenant), args.before, STRETCH), {}
  if not (found[1] and owned[1]) then return found[1] and found or owned end
  for _, at in ipairs(found) do
    seen[at] = true
  end
  for _, at in ipairs(owned) do
    if not seen[at] then found[#found + 1] = at end
  end
  table.sort(found, newest_first)
  return { unpack(found, 1, math.min(#found, STRETCH)) }
end

-- The lists of its parent and its labels, which a run must be in.
---@param args queries.list
local function required_lists(args)
  local lists = { args.parent and keys.runs_by('parent:' .. args.parent) or nil }
  for _, label in ipairs(args.labels) do
    lists[#lists + 1] = keys.runs_by('label:' .. label)
  end
  return lists
end

-- By their places in the stretch, the runs that one of those lists lacks. No record is read for them.
---@param args queries.list
local function ruled_out(args, stretch)
  local ids, lacking, lists = {}, {}, required_lists(args)
  for i = 1, lists[1] and #stretch or 0 do
    ids[i] = positions.member(stretch[i])
  end
  for _, list in ipairs(ids[1] and lists or {}) do
    for i, score in ipairs(redis.call('ZMSCORE', list, unpack(ids))) do
      lacking[i] = lacking[i] or not score
    end
  end
  return lacking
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
  for _, list in ipairs(required_lists(args)) do
    consider(list)
  end
  local function size(kind) return redis.call('ZCARD', keys.runs_by(kind .. args.tenant)) end
  if args.tenant and size('tenant:') + size('owner:') < redis.call('ZCARD', shortest) then return of_tenant(args) end
  return positions.before(shortest, args.before, STRETCH)
end

-- The caller reads each run that is found, and drops those that only may have matched.
---@param run Run
local function may_have_place(run, wanted)
  local few = redis.call('EXISTS', keys.attention(run.id)) == 0 and steps.if_few(run)
  for _, step in ipairs(few or {}) do
    if wanted[step.place] or (wanted.waiting and (step.mode == 'reconcile' or run.stop or run.paused)) then
      return true
    end
  end
  return not few
end

---@param run Run
---@param args queries.list
local function matches(run, args)
  return (not args.status or args.status == ((run.joined and runs.load(run.joined) or run).status or 'unfinished'))
    and (not args.handlers or args.handlers[run.handler])
    and not (args.top and run.parent)
    and (not args.batch or run.batch == args.batch)
    and (not args.owner or run.owner == args.owner)
    and (not args.tenant or (run.tenant or run.owner) == args.tenant)
    and (not args.session or run.session == args.session)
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
    and (not args.session or residence.archived_run(id) == args.session)
    and (not args.tenant or matches(assert(runs.load(id)), args))
    and (not scope.owner or listed(keys.runs_by('owner:' .. scope.owner)))
    and (not scope.handlers or runs.in_scope(assert(runs.load(id)), scope))
end

---@param args queries.list
---@return Stretch
return function(args)
  local stretch = args.key and of_key(args)
    or args.session and of_session(args)
    or args.places and of_place(args)
    or of_shortest_index(args)
  local found, lacking = {}, ruled_out(args, stretch)
  for i, at in ipairs(stretch) do
    local id, accepted = positions.member(at), journal.time_of(at)
    if args.since and accepted < args.since then return replies.Stretch({ positions = found }) end
    local run = not lacking[i] and runs.peek(id)
    local is_match = not (lacking[i] or args.till and accepted >= args.till)
      and (run and matches(run, args) or not run and residence.archived_run(id) and archived_matches(id, args))
    if is_match then found[#found + 1] = at end
    budget.spend(lacking[i] and 0.1 or 1)
    if #found == args.limit or budget.is_spent() then return replies.Stretch({ positions = found, last = at }) end
  end
  return replies.Stretch({ positions = found, last = #stretch >= STRETCH and stretch[#stretch] or nil })
end
