#!lua flags=allow-oom
-- Give up a parked run. It fails once its other steps have settled, and its session goes on. If what is parked
-- is the undoing of an effect, only that is given up.
-- In:  run, token, note (who and why), reason
-- Out: 'ok' | 'missing' | 'nothing' (it is not parked)
--include stopping
--include actions
local run = load_own_run(args.run)
if not run then return 'missing' end
if run.last_token == args.token then return 'ok' end

local parked
for _, step in ipairs(load_steps(run)) do parked = step.place == 'parked' and step or parked end
if not parked then return 'nothing' end

pcall(record, run, {type = 'discarded'}, keep(run.session, args.note))
run.last_token = args.token
log_action('discard', run.id)
if parked.undoes then
  leave(parked)
  delete_step(parked)
  settle_effect(parked)
end
stop_run(run, {status = 'failed', reason = keep(run.session, args.reason), compensate = true})
return 'ok'
