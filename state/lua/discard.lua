#!lua flags=allow-oom
-- Give up a parked run. It fails once its other steps have settled, and its session goes on.
-- In:  run, token, note (who and why), reason
-- Out: 'ok' | 'missing' | 'nothing' (it is not parked)
--include runs
local run = load_run(args.run)
if not run then return 'missing' end
if run.operation == args.token then return 'ok' end

local parked = false
for _, step in ipairs(load_steps(run)) do parked = parked or step.place == 'parked' end
if not parked then return 'nothing' end

pcall(record, run, {type = 'discarded'}, keep(run.session, args.note))
run.operation = args.token
fail_run(run, keep(run.session, args.reason))
return 'ok'
