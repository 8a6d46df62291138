#!lua flags=allow-oom
-- Requeue the parked steps of a run and of its descendants, or resume a failed run from where it stopped.
-- In:  run, token, note (who and why); optional parked_only, budget
-- Out: 'ok' | 'missing' | 'nothing' (it is neither parked nor failed) | 'undone' (it was compensated) |
--      'child' (it failed, and its parent has been told so)
--include turns
--include actions
local run = load_answering_run(args.run)
if not run then return 'missing' end
if run.last_token == args.token then return 'ok' end

local function steps_in(owner, place)
  local steps = {}
  for _, step in ipairs(load_steps(owner)) do
    if step.place == place then steps[#steps + 1] = step end
  end
  return steps
end

local function refresh(step)
  -- The lane stays: a step that killed its process does not get new neighbours to kill.
  step.failures, step.checks, step.deaths, step.host_losses, step.unknown_since = nil, nil, nil, nil, nil
  return step
end

local function note(owner)
  record(owner, {type = 'retried'}, keep(owner.session, args.note))
end

local function resume(failed)
  local steps = steps_in(failed, 'stopped')
  note(failed)
  failed.status, failed.ended, failed.last, failed.cause, failed.detail = nil, nil, nil, nil, nil
  redis.call('ZREM', key.runs_by .. 'status:failed', failed.id)
  -- The agent's own budget may have been raised since.
  if failed.agents_budget then failed.budget, failed.agents_budget = nil, nil end
  if failed.batch then redis.call('HINCRBY', key.batch_counts .. failed.batch, 'failed', -1) end
  redis.call('HDEL', key.run .. failed.id, 'error')
  list_as_unfinished(failed)
  for _, step in ipairs(steps) do refresh(step) end
  if join_session(failed, steps) then
    for _, step in ipairs(steps) do enqueue(step) end
  end
  save_run(failed)
  for _, id in ipairs(redis.call('SMEMBERS', key.halted .. failed.id)) do
    redis.call('SMOVE', key.halted .. failed.id, key.children .. failed.id, id)
    resume(load_run(id))
  end
end

if run.status == 'failed' and not args.parked_only then
  if run.parent then return 'child' end
  if run.undone then return 'undone' end
  if #steps_in(run, 'stopped') == 0 then return 'nothing' end
  run.last_token = args.token
  if args.budget then run.budget, run.budgeted, run.agents_budget = args.budget, true, nil end
  resume(run)
  log_action('retry', run.id)
  return 'ok'
end

local parked, noted = steps_in(run, 'parked'), {}
for _, ref in ipairs(redis.call('SMEMBERS', key.attention .. run.id)) do
  local step = load_step(split_ref(ref))
  if step and step.place == 'parked' then parked[#parked + 1] = step end
end
if #parked == 0 then return 'nothing' end
for _, step in ipairs(parked) do
  if not noted[step.run] then note(load_run(step.run)) end
  noted[step.run] = true
  enqueue(refresh(step))
end
run.last_token = args.token
save_run(run)
log_action('requeue', run.id)
return 'ok'
