#!lua flags=allow-oom
-- Put back the steps that outside tools lost, in one page of the unfinished runs.
-- In:  cursor, count, patience (how long a popped job may take to be claimed)
-- Out: {next cursor, steps repaired}
--include blame
--include misplaced
-- A stock worker imports the whole app between popping a job and claiming it.
local STOCK_PATIENCE = 60000
local repaired = 0

local function repair(step, run)
  if step.place == 'unreadable' then
    step.detail = 'its record is unreadable'
    park(step, run, 'corrupt')
  elseif step.place == 'running' then
    if not pcall(interrupt, step, run, 'lost') then
      step.cut, step.detail = true, 'its journal cannot be written'
      park(step, run, 'corrupt')
    end
  elseif step.place == 'uncertain' then
    redis.call('ZADD', key.uncertain, step.since, step_ref(step))
  elseif step.place == 'parked' then
    move(step, 'parked')
    list_parked(step)
  elseif step.place == 'delayed' or step.place == 'waiting' then
    delay(step, step.due and step.due - 1, step.wait)
  else
    enqueue(step)
  end
  repaired = repaired + 1
end

local function sweep(run)
  for _, id in ipairs(redis.call('HKEYS', key.steps .. run.id)) do
    local step = load_step(run.id, id)
    local problem = step and not (step.place == 'queued' and reroute(step)) and misplaced(step, run)
    if problem == 'is in no queue' then
      if not step.missing then
        step.missing = timer_now
        save_step(step)
      end
      local patience = with_stock_worker(step) and STOCK_PATIENCE or args.patience
      if timer_now - step.missing >= patience then repair(step, run) end
    elseif problem then
      repair(step, run)
    end
  end
end

local page = redis.call('ZSCAN', key.active, args.cursor, 'COUNT', args.count)
for i = 1, #page[2], 2 do
  pcall(function() sweep(load_run(page[2][i])) end)
end
return {page[1], repaired}
