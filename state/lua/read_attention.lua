#!lua flags=no-writes
-- One stretch of the steps that wait for a person, longest first.
-- In:  index ('parked', 'uncertain' or 'approvals'), limit; optional after (a position, see lib/positions),
--      group and cause (of parked steps), scope (see lib/scope)
-- Out: {the last position looked at, or '' at the end; the positions that match}
--include positions
--include scope
local STRETCH = 500
local index = args.group and key.parked_group .. args.group
  or ({parked = key.parked, uncertain = key.uncertain, approvals = key.approvals})[args.index]

local found, positions = {}, positions_after(index, args.after, STRETCH)
for _, at in ipairs(positions) do
  local run_id, step_id = split_ref(member_at(at))
  local run, step = load_run(run_id), args.cause and load_step(run_id, step_id)
  if run and run_in_scope(run) and (not step or step.cause == args.cause) then found[#found + 1] = at end
  if #found == args.limit then return {at, found} end
end
return {#positions == STRETCH and positions[STRETCH] or '', found}
