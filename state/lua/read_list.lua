#!lua flags=no-writes
-- One stretch of the runs that match, newest first, from the shortest list that holds them all.
-- In:  limit; optional before (a position, see lib/positions), since and till (times), batch, name with handlers,
--      owner, session, scope (see lib/scope), and status (one that has ended, or 'unfinished') with
--      places (a run must have a step in one)
-- Out: {the last position looked at, or '' at the end; the positions that match}
--include positions
--include scope
local STRETCH, FEW = 500, 2000

local function of_session()
  local positions, id = {}, redis.call('HGET', key.about .. args.session, 'latest')
  local resumed = args.before and load_run(member_at(args.before))
  if resumed and resumed.session == args.session then id = resumed.previous end
  while id and id ~= '' and #positions < STRETCH and load_run(id) do
    local run = load_run(id)
    positions[#positions + 1], id = position(run.accepted, id), run.previous
  end
  return positions
end

-- The runs that have a step in the place, and the top runs of their trees. Nothing, if they are many.
local function of_place()
  local indexes, steps, positions, seen = {}, 0, {}, {}
  if args.places.running then
    for i, holder in ipairs(redis.call('ZRANGE', key.holders, 0, -1)) do indexes[i] = key.held .. holder end
  elseif args.places.parked or args.places.uncertain then
    indexes[1] = args.places.parked and key.parked or key.uncertain
  else
    return nil
  end
  for _, index in ipairs(indexes) do steps = steps + redis.call('ZCARD', index) end
  if steps > FEW then return nil end
  local function add(run)
    if not run or seen[run.id] then return end
    local at = position(run.accepted, run.id)
    seen[run.id] = true
    if not args.before or precedes(at, args.before) then positions[#positions + 1] = at end
    add(run.root and load_run(run.root))
  end
  for _, index in ipairs(indexes) do
    for _, ref in ipairs(redis.call('ZRANGE', index, 0, -1)) do add(load_run((split_ref(ref)))) end
  end
  table.sort(positions, function(left, right) return precedes(right, left) end)
  return positions
end

local function of_shortest_index()
  local shortest, owner = key.runs, args.owner or (args.scope and args.scope.owner)
  local function consider(index)
    if index and redis.call('ZCARD', index) < redis.call('ZCARD', shortest) then shortest = index end
  end
  consider(args.batch and key.batch .. args.batch)
  consider(args.name and key.runs_by .. 'name:' .. args.name)
  consider(owner and key.runs_by .. 'owner:' .. owner)
  consider(args.status == 'unfinished' and key.active)
  consider((args.status == 'failed' or args.status == 'cancelled') and key.runs_by .. 'status:' .. args.status)
  return positions_before(shortest, args.before, STRETCH)
end

local function has_place(run)
  if not args.places or redis.call('EXISTS', key.attention .. run.id) == 1 then return true end
  for _, step in ipairs(load_steps(run)) do
    if args.places[step.place] or (args.places.waiting and (step.mode == 'reconcile' or run.stop)) then return true end
  end
  return false
end

local function matches(run)
  return (not args.status or args.status == ((run.joined and load_run(run.joined) or run).status or 'unfinished'))
    and (not args.handlers or args.handlers[run.handler]) and (not args.batch or run.batch == args.batch)
    and (not args.owner or run.owner == args.owner) and run_in_scope(run) and has_place(run)
end

-- Its lists tell enough of an archived run, so that a search wakes only what it finds.
local function archived_matches(id)
  local function listed(index) return redis.call('ZSCORE', index, id) ~= false end
  local scope = args.scope or {}
  return (not args.status or args.status == (listed(key.runs_by .. 'status:cancelled') and 'cancelled' or 'done'))
    and (not args.name or listed(key.runs_by .. 'name:' .. args.name))
    and (not args.batch or listed(key.batch .. args.batch))
    and (not args.owner or listed(key.runs_by .. 'owner:' .. args.owner))
    and (not scope.owner or listed(key.runs_by .. 'owner:' .. scope.owner))
    and (not scope.handlers or run_in_scope(load_run(id)))
end

local found = {}
local positions = args.session and of_session() or args.places and of_place() or of_shortest_index()
for _, at in ipairs(positions) do
  local id, accepted = member_at(at), time_of(at)
  if args.since and accepted < args.since then return {'', found} end
  local run = peek_run(id)
  if not (args.till and accepted >= args.till)
    and (run and matches(run) or not run and archived_run(id) and archived_matches(id)) then found[#found + 1] = at end
  if #found == args.limit then return {at, found} end
end
return {#positions >= STRETCH and positions[#positions] or '', found}
