#!lua flags=no-writes
-- Whether a run, or a session, exists for a caller.
-- In:  run or session; optional scope (see lib/scope)
-- Out: 1 or 0
--include scope
if args.session then return session_in_scope(args.session) and 1 or 0 end
local run = load_run(args.run)
return run and run_in_scope(run) and 1 or 0
