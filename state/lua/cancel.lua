#!lua flags=allow-oom
-- Stop a run and its descendants. It ends once the effects in flight have been recorded, and undone if asked.
-- In:  run, token, note (who and why), reason; optional compensate, and unstarted (only if no step has started)
-- Out: 'ok' | 'missing' | 'nothing' (it has ended, or started)
--include stopping
--include actions
local run = args.unstarted and load_own_run(args.run) or load_answering_run(args.run)
if not run then return 'missing' end
if run.last_token == args.token then return 'ok' end
if run.status then return 'nothing' end
if args.compensate then need(run.session) end
local first = args.unstarted and load_step(run.id, '1')
if args.unstarted and not (first and first.attempt == 0 and not first.intent) then return 'nothing' end

pcall(record, run, {type = 'cancelled', compensate = args.compensate}, keep(run.session, args.note))
run.last_token = args.token
log_action(args.unstarted and 'withdraw' or 'cancel', run.id)
stop_run(run, {status = 'cancelled', reason = keep(run.session, args.reason), compensate = args.compensate})
return 'ok'
