#!lua flags=allow-oom
-- Put each step of an imported run where it was. One that was running has been interrupted.
-- In:  run
-- Out: nothing
--include blame
local run = peek_run(args.run)
if not (run and run.importing) then return end
run.importing = nil
save_run(run)
if run.status then return end
list_as_unfinished(run)

local function put_back(step, place, due, wait, deadline)
  if place == 'running' then
    interrupt(step, run, 'imported', nil, {deadline = deadline or now})
  elseif place == 'parked' then
    move(step, 'parked')
    list_parked(step)
  elseif place == 'uncertain' then
    set_aside(step, 'uncertain')
    redis.call('ZADD', key.uncertain, now, step_ref(step))
  elseif (place == 'delayed' or place == 'waiting') and (not wait or wait == 'inner' or wait == 'approval') then
    delay(step, due and due - 1, wait)
  else
    enqueue(step)
  end
  if step.root and (place == 'parked' or place == 'uncertain') then
    redis.call('SADD', key.attention .. step.root, step_ref(step))
  end
end

local running = {}
for _, step in ipairs(load_steps(run)) do
  local place, due, wait, deadline = step.place, step.due, step.wait, step.deadline
  if place ~= 'inbox' and place ~= 'stopped' and place ~= 'nested' and not (step.parent and place == 'running') then
    -- These named things of the other server.
    step.place, step.job, step.origin, step.holder, step.stock, step.streams, step.writes = nil, nil, nil, nil, nil, nil, nil
    step.wait, step.slots, step.gate, step.group, step.process, step.deadline = nil, nil, nil, nil, nil, nil
    if place == 'running' then
      running[#running + 1] = {step, deadline}
    else
      put_back(step, place, due, wait)
    end
  end
end
-- Last, because an interruption looks at the run's other steps.
for _, each in ipairs(running) do put_back(each[1], 'running', nil, nil, each[2]) end
