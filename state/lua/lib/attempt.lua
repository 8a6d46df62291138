-- The fence. Every report of an attempt's end comes with `run`, `step`, `attempt`, `fence`, `intent` (its
-- journal entry) and `token`, and passes through `own_step` before anything is written.
--include runs

-- The step and its run, if this attempt may still settle it. Otherwise nil, nil and a verdict:
--   'repeat'  this very report was stored before
--   'late'    the attempt lost its step, and what it reports is kept as evidence
-- An attempt that was given up for dead may still report from the places in `late_places`, because it is
-- still the latest, and knows better than anyone what happened.
local function own_step(late_places, evidence)
  local run, step = load_run(args.run), load_step(args.run, args.step)
  if not run then return nil, nil, 'late' end
  local latest = step and step.fence == args.fence
  if latest and step.place == 'running' then return step, run end
  if find_event(run, args.intent, function(event) return event.token == args.token end) then
    return nil, nil, 'repeat'
  end
  if latest and late_places[step.place] then return step, run end
  record(run, {type = 'late', step = args.step, attempt = args.attempt, token = args.token},
    keep(run.session, evidence))
  return nil, nil, 'late'
end

-- Journal an attempt that ended with no result, from `cause`, `error` and `output`.
local function abort(step, run)
  local problem, output = keep(run.session, args.error), keep(run.session, args.output)
  record(run, {type = 'aborted', step = step.id, attempt = step.attempt, cause = args.cause,
    token = args.token}, problem, output)
  -- The process lived to tell of this attempt, so the step is no longer under suspicion.
  step.cause, step.detail, step.lane, step.deaths, step.host_losses = args.cause, nil, nil, nil, nil
  set_payload(step, 'error', problem)
  set_payload(step, 'output', output)
  return problem
end

