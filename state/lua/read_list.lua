#!lua flags=no-writes
-- One stretch of the list of runs, or of a batch's, newest first. A member is the time of acceptance, ':' and the id.
-- In:  before, after (bounds, as for ZREVRANGEBYLEX); optional batch, handlers, status (one that has ended, or
--      'unfinished')
-- Out: {the last member looked at, or '' at the end; the members that match}
--include records
local STRETCH = 500
local members = redis.call('ZREVRANGEBYLEX', args.batch and key.batch .. args.batch or key.runs, args.before,
  args.after, 'LIMIT', 0, STRETCH)
local found = {}
for _, member in ipairs(members) do
  local run = load_run(string.match(member, ':(.*)$'))
  local status = run and ((run.joined and load_run(run.joined) or run).status or 'unfinished')
  if run and (not args.status or args.status == status) and (not args.handlers or args.handlers[run.handler]) then
    found[#found + 1] = member
  end
end
return {#members == STRETCH and members[STRETCH] or '', found}
