-- The fence. Every report of an attempt's end comes with `run`, `step`, `attempt`, `fence`, `intent` (its
-- journal entry) and `token`, perhaps with `usage`, and passes through `own_step` before anything is written.
--include runs
--include cooling

-- An attempt that was given up for dead knows best what happened, until the step is settled or called again.
-- `news` is 'result', or 'no effect' if the attempt is sure of that.
local function may_report_late(step, news)
  if step.place == 'stopped' or step.place == 'inbox' then return false end
  if step.doubted == args.fence then return news ~= nil end
  return news == 'result' and step.fence == args.fence
end

local function note_wait(step, run, waits)
  record(run, {type = 'waiting', step = step.id, attempt = step.attempt, token = args.token}, waits)
end

local function note_late(run, evidence)
  local entry = record(run, {type = 'late', step = args.step, attempt = args.attempt, token = args.token,
    usage = args.usage}, keep(run.session, evidence))
  if run.last then
    run.last = entry
    save_run(run)
  end
  return 'late'
end

-- The step and its run, if this attempt may still settle it. Otherwise nil, nil and a verdict:
--   'repeat'  this very report was stored before
--   'late'    the attempt lost its step, and what it reports is kept as evidence
local function own_step(news, evidence)
  local run, step = load_run(args.run), load_step(args.run, args.step)
  if not run then return nil, nil, 'late' end
  if step and step.fence == args.fence and step.place == 'running' then
    charge(run)
    return step, run
  end
  if find_event(run, args.intent, function(event) return event.token == args.token end) then
    return nil, nil, 'repeat'
  end
  charge(run)
  if step and may_report_late(step, news) then
    if step.doubted == args.fence then
      clear_doubt(step)
      step.doubted, step.fence, step.replay = nil, args.fence, 'never'
    end
    return step, run
  end
  return nil, nil, note_late(run, evidence)
end

-- The process lived to tell of this attempt, so the step is no longer under suspicion.
local function acquit(step)
  step.lane = nil
  if not step.mode then step.deaths, step.host_losses = nil, nil end
end

-- Journal an attempt that ended with no result, from `cause`, `error`, `output` and `cut`. With `cool` (a model's
-- key) and `cool_for`, it was refused with a 429.
local function abort(step, run)
  if args.cool then cool(args.cool, args.cool_for, step.since) end
  cut_nested(step, run, 'parent')
  local problem, output = keep(run.session, args.error), keep(run.session, args.output)
  record(run, {type = 'aborted', step = step.id, attempt = step.attempt, mode = step.mode, cause = args.cause,
    token = args.token, usage = args.usage}, problem, output)
  acquit(step)
  if step.mode == 'reconcile' then
    set_payload(step, 'check', problem)
    return problem
  end
  step.cause, step.detail = args.cause, nil
  set_payload(step, 'error', problem)
  set_payload(step, 'output', output)
  -- A safe tool may have acted in any attempt. A `never` tool speaks for the only one that could have.
  if not step.mode then step.cut = step.replay == 'safe' and (step.cut or args.cut) or nil end
  return problem
end
