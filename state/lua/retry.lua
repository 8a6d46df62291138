#!lua flags=allow-oom
-- Requeue a run's parked steps, or resume a failed run from the steps where it stopped.
-- In:  run, token, note (who and why); optional parked_only
-- Out: 'ok' | 'missing' | 'nothing' (it is neither parked nor failed)
--include runs
local run = load_run(args.run)
if not run then return 'missing' end
if run.operation == args.token then return 'ok' end

local failed = run.status == 'failed' and not args.parked_only
local steps = {}
for _, step in ipairs(load_steps(run)) do
  if step.place == (failed and 'stopped' or 'parked') then steps[#steps + 1] = step end
end
if #steps == 0 then return 'nothing' end

record(run, {type = 'retried'}, keep(run.session, args.note))
for _, step in ipairs(steps) do
  -- The lane stays: a step that killed its process does not get new neighbours to kill.
  step.failures, step.deaths, step.host_losses, step.unknown_since = nil, nil, nil, nil
end
run.operation = args.token
if failed then
  run.status, run.ended = nil, nil
  redis.call('HDEL', key.run .. run.id, 'error')
  redis.call('ZADD', key.active, run.accepted, run.id)
end
if not failed or join_session(run, steps) then
  for _, step in ipairs(steps) do enqueue(step) end
end
save_run(run)
return 'ok'
