#!lua flags=allow-oom
-- Store a person's word on one uncertain attempt. It is decided once.
-- In:  run, step, attempt, token, note (who and why), decision:
--      'done' or 'fail' with result, hash, ok and an optional excerpt, or 'not_done'
-- Out: {'ok'} | {'missing'} | {'decided', the first decision, its note} | {'settled'} (by the attempt itself)
--include runs
--include decisions
--include actions
local run, step = load_own_run(args.run), load_step(args.run, args.step)
if not run then return {'missing'} end

if not (step and step.place == 'uncertain' and step.attempt == args.attempt) then
  local earlier = earlier_decision(run, 'resolved', 'attempt')
  if earlier then return earlier end
  return {event_about(run, 'uncertain', 'attempt') and 'settled' or 'missing'}
end

record(run, {type = 'resolved', step = step.id, attempt = step.attempt, decision = args.decision,
  token = args.token}, keep(run.session, args.note))
log_action('resolve_' .. args.decision, run.id)
clear_doubt(step)
step.failures, step.cause, step.detail = nil, nil, nil
if args.decision == 'not_done' then
  enqueue(step)
  wind_down(run)
elseif args.decision == 'fail' and (step.parent or step.handler == run.handler) then
  -- There is no model to tell.
  step.doubted, step.fence = nil, nil
  fail_step(step, run, keep(run.session, args.result))
else
  complete_as_told(step, run)
end
return {'ok'}
