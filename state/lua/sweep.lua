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
  elseif (step.place == 'delayed' or step.place == 'waiting') and not step.gate then
    delay(step, step.due and step.due - 1, step.wait)
  else
    enqueue(step)
  end
  repaired = repaired + 1
end

-- A step whose record was damaged cannot give back its slot, or its place in a window. The first in line looks for that.
local function clear_the_way(step)
  local window = step.place == 'queued' and window_of(step)
  if window and redis.call('ZRANK', key.line .. window, step.job) == 0 then
    for _, job in ipairs(redis.call('HKEYS', key.window .. window)) do
      local ahead = load_step(parse_job(job))
      if not ahead or ahead.job ~= job then redis.call('HDEL', key.window .. window, job) end
    end
    for _ = redis.call('HLEN', key.window .. window) + 1, WINDOW do let_next_in(step, window) end
  elseif step.gate and redis.call('ZRANK', key.gate_line .. line_of(step), step_ref(step)) == 0 then
    for _, ref in ipairs(redis.call('SRANDMEMBER', key.slots .. step.gate, 100)) do
      local ahead = load_step(split_ref(ref))
      if not (ahead and ahead.slots) then redis.call('SREM', key.slots .. step.gate, ref) end
    end
  end
end

local function sweep(run)
  need_known_format(run.session)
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
    elseif step then
      clear_the_way(step)
    end
  end
end

local page = redis.call('ZSCAN', key.active, args.cursor, 'COUNT', args.count)
for i = 1, #page[2], 2 do
  pcall(function() sweep(load_run(page[2][i])) end)
end
return {page[1], repaired}
