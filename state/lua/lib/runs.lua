-- A run's turn in its session, its next steps, and its end.
--include places

-- What to do with a step that may run now. A commit replaces it, to claim a successor in the same call.
local ready = enqueue

local function new_step(run, spec)
  local step = {run = run.id, session = run.session, id = spec.id, handler = spec.handler,
    queue = spec.queue, attempt = 0}
  if spec.input then set_payload(step, 'input', keep(run.session, spec.input)) end
  return step
end

-- Make the run its session's active one, or put it and its steps in line. The caller saves the run.
local function join_session(run, steps)
  if redis.call('SET', key.session .. run.session, run.id, 'NX') then
    run.turn = 'active'
    return true
  end
  run.turn = 'inbox'
  redis.call('RPUSH', key.inbox .. run.session, run.id)
  for _, step in ipairs(steps) do set_aside(step, 'inbox') end
  return false
end

local function pass_session_on(session)
  while true do
    local id = redis.call('LPOP', key.inbox .. session)
    if not id then return redis.call('DEL', key.session .. session) end
    local run = load_run(id)
    if run and run.turn == 'inbox' then
      run.turn = 'active'
      save_run(run)
      redis.call('SET', key.session .. session, id)
      for _, step in ipairs(load_steps(run)) do ready(step, run) end
      return
    end
  end
end

local function end_run(run, status)
  local turn = run.turn
  run.status, run.ended, run.turn, run.stop = status, now, nil, nil
  save_run(run)
  pcall(record, run, {type = 'ended', status = status})
  redis.call('ZREM', key.active, run.id)
  announce(key.changed .. run.id)
  if turn == 'active' then
    pass_session_on(run.session)
  elseif turn == 'inbox' then
    redis.call('LREM', key.inbox .. run.session, 1, run.id)
  end
end

-- Call after any change to a run's steps. A stopping run ends once no step may still be having an effect.
local function wind_down(run)
  if not run.stop then return end
  local unsettled = false
  for _, step in ipairs(load_steps(run)) do
    if step.place == 'running' or step.place == 'uncertain' then
      unsettled = true
    elseif step.place ~= 'stopped' then
      set_aside(step, 'stopped')
    end
  end
  if not unsettled then end_run(run, run.stop) end
end

local function fail_run(run, reason)
  if not run.stop then
    run.stop = 'failed'
    redis.call('HSET', key.run .. run.id, 'state', cjson.encode(run), 'error', reason)
  end
  wind_down(run)
end

-- Write a step's marker and start what follows. The last step of a round to finish starts `run.next`, so
-- parallel steps need not know of each other. With nothing left to start, its result is the run's.
local function complete(step, run, marker, outcome)
  marker.type, marker.step, marker.attempt = 'marker', step.id, step.attempt
  marker.hash, marker.ok, marker.token = outcome.hash, outcome.ok, args.token
  local entry = record(run, marker, keep(run.session, outcome.result), keep(run.session, outcome.excerpt))
  leave(step)
  delete_step(step)

  local specs = outcome.spawn or {}
  local round_over = #specs == 0 and redis.call('EXISTS', key.steps .. run.id) == 0
  local following = outcome.next or run.next
  if round_over and not following then
    run.result = entry
    return end_run(run, run.stop or 'done')
  end
  if round_over then specs, following = {following}, nil end
  if following ~= run.next then
    run.next = following
    save_run(run)
  end
  for _, spec in ipairs(specs) do ready(new_step(run, spec), run) end
  wind_down(run)
end

