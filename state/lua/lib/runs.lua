-- A step's end, and what follows it.
--include stopping

-- Nothing that a tool started outlives it.
local function cancel_children(step, run)
  for _, id in ipairs(redis.call('SMEMBERS', key.children .. run.id)) do
    local child = load_run(id)
    if child and step_of(child.operation) == step.id then
      stop_run(child, {status = 'cancelled', cause = 'parent'})
    end
  end
end

-- An operation has ended. A step that gets further each time is not in a loop of crashes.
local function wake_outer(run, id)
  local outer = load_step(run.id, id)
  if outer and (outer.deaths or outer.host_losses) then
    outer.deaths, outer.host_losses = nil, nil
    save_step(outer)
  end
  if outer and outer.wait then wake(run.id, id, 'inner') end
end

local function end_nested(step, run, outcome)
  leave(step)
  delete_step(step)
  local memo = load_memo(run.id, step.id)
  memo.attempt, memo.entry, memo.failed = step.attempt, outcome.entry, outcome.error and true
  save_memo(run.id, step.id, memo)
  if outcome.error then redis.call('HSET', memos_of(run.id, step.id), step.id .. ':error', outcome.error) end
  wake_outer(run, step.parent)
  wind_down(run)
end

-- A harness that has called one of perdure's tools waits for its result.
local function tell_caller(step, run, entry)
  local memo = load_memo(run.id, step.id)
  if not memo then return end
  memo.entry = entry
  save_memo(run.id, step.id, memo)
  wake_outer(run, step.caller)
end

-- The step definitely failed, and gets no marker. Its tool's caller is told, or its run fails.
local function fail_step(step, run, reason)
  if step.parent then return end_nested(step, run, {error = reason}) end
  stop_step(step)
  fail_run(run, reason)
end

-- The last step of a round to finish starts `run.next`, so parallel steps need not know of each other. With
-- nothing left to start, its result is the run's.
local function go_on(run, entry, specs, following)
  following = following or run.next
  local round_over = #specs == 0 and redis.call('EXISTS', key.steps .. run.id) == 0
  if round_over and not following then
    run.result = entry
    if run.stop ~= 'cancelled' then return end_run(run, 'done') end
  elseif round_over then
    specs, following = {following}, nil
  end
  if following ~= run.next then
    run.next = following
    save_run(run)
  end
  for _, spec in ipairs(specs) do
    local step = new_step(run, spec.id, spec.handler, spec.queue)
    if spec.input then set_payload(step, 'input', keep(run.session, spec.input)) end
    ready(step, run)
  end
  wind_down(run)
end

-- Write a step's marker and start what follows. `marker` has hash and ok.
local function complete(step, run, marker, result, excerpt)
  marker.type, marker.step, marker.attempt, marker.token = 'marker', step.id, step.attempt, args.token
  marker.mode, marker.undoes, marker.acts_as = step.mode, step.undoes, step.acts_as
  marker.usage, marker.effect = args.usage, step.effect
  marker.harness = step.harness
  local entry = record(run, marker, result, excerpt)
  if step.parent then return end_nested(step, run, {entry = entry}) end

  if step.undo and marker.ok and not marker.reused then remember_undo(step, entry) end
  leave(step)
  delete_step(step)
  step.cut = nil
  settle_effect(step, marker.ok and entry)
  if step.inner then cancel_children(step, run) end
  if step.caller then tell_caller(step, run, entry) end
  if step.undoes or step.caller or run.status then return wind_down(run) end
  go_on(run, entry, args.spawn or {}, args.next)
end

-- Complete a step from the arguments result, hash, ok and an optional excerpt.
local function complete_as_told(step, run)
  complete(step, run, {hash = args.hash, ok = args.ok}, keep(run.session, args.result), keep(run.session, args.excerpt))
end
