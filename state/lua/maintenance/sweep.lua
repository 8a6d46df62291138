#!lua flags=allow-oom
-- Put back the steps that outside tools lost, in the next page of the unfinished runs. Workers share one pass, whose
-- place is stored, so it goes on however often they restart.
-- A stock worker imports the whole app between popping a job and claiming it.
local attention = require('lib.steps.attention')
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local children = require('lib.runs.children')
local clock = require('lib.core.clock')
local guards = require('lib.runs.guards')
local holders = require('lib.steps.holders')
local jobs = require('lib.steps.jobs')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local lines = require('lib.steps.lines')
local meta = require('lib.core.meta')
local misplaced = require('lib.steps.misplaced')
local places = require('lib.steps.places')
local recovery = require('lib.steps.recovery')
local questions = require('lib.steps.questions')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')
local runs = require('lib.runs.runs')
local scans = require('lib.core.scans')
local steps = require('lib.steps.steps')
local stopping = require('lib.runs.stopping')
local watchers = require('lib.partitions.watchers')
local windows = require('lib.steps.windows')

local STOCK_PATIENCE, RUNS_PER_CALL = 60000, 100

---@param step Step
---@param run Run
local function repair(step, run)
  budget.spend(8)
  if step.place == 'unreadable' then
    step.detail = 'its record is unreadable'
    attention.park(step, run, 'corrupt')
  elseif step.place == 'running' then
    if pcall(recovery.interrupt, step, run, 'lost') then return end
    step.cut, step.detail = true, 'its journal cannot be written'
    attention.park(step, run, 'corrupt')
  elseif step.place == 'uncertain' then
    redis.call('ZADD', keys.uncertain(), step.since, steps.ref(step))
  elseif step.place == 'parked' then
    places.move(step, 'parked')
    attention.list_parked(step)
  elseif step.wait == 'question' then
    questions.open(step, step.due)
  elseif (step.place == 'delayed' or step.place == 'waiting') and not step.gate and step.wait ~= 'pause' then
    places.delay(step, step.due and step.due - 1, step.wait)
  else
    places.enqueue(step)
  end
end

-- A step whose record was damaged, or that a worker of the first release took, does not give back its slot, its place
-- in a window, or its turn at a document or a business key. The first in line looks for that.
---@param step Step
local function clear_the_way(step)
  local window = step.place == 'queued' and windows.of(step)
  if window and redis.call('ZRANK', keys.line(window), step.job) == 0 then
    for _, job in ipairs(redis.call('HKEYS', keys.window(window))) do
      if not (jobs.step_of(job) or windows.is_borrowed(job)) then redis.call('HDEL', keys.window(window), job) end
    end
    for _ = redis.call('HLEN', keys.window(window)) + 1, windows.SIZE do
      windows.let_next_in(step, window)
    end
    budget.spend(10)
  elseif step.gate and redis.call('ZRANK', lines.key(step.queue, step.gate), steps.ref(step)) == 0 then
    for _, ref in ipairs(redis.call('SRANDMEMBER', keys.slots(step.gate), 100)) do
      if not (steps.at(ref) or {}).slots then redis.call('SREM', keys.slots(step.gate), ref) end
      budget.spend(1)
    end
  elseif step.wait == 'effect' and step.awaited_effect then
    places.offer_effect(step.awaited_effect)
    watchers.remind(step.awaited_effect)
  elseif step.wait == 'document' and step.awaited_document then
    local ahead = steps.at(redis.call('HGET', keys.writers(step.session), step.awaited_document) or '-:-') or {}
    if not (ahead.writes or ahead.next_writer and (ahead.place == 'queued' or ahead.gate)) then places.enqueue(step) end
  end
end

-- A step follows its handler to another queue once the workers of its own have gone. Returns whether it moved.
---@param step Step
local function follow_route(step)
  local is_due = step.place == 'queued' or step.gate or step.place == 'delayed'
  local queue = step.routed and is_due and meta.setting(keys.routes(), step.handler)
  if not queue or queue == step.queue then return false end
  if holders.serving(step.queue, step.handler) > 0 or holders.serving(queue, step.handler) == 0 then return false end
  local due, wait = step.place == 'delayed' and step.due, step.wait
  places.move(step, nil)
  step.queue = queue
  if due then
    places.delay(step, due - 1, wait)
  else
    places.enqueue(step)
  end
  budget.spend(8)
  return true
end

-- Returns whether it repaired the step.
---@param step Step
---@param run Run
local function sweep_step(step, run, patience)
  if follow_route(step) then return end
  local problem = not (step.place == 'queued' and places.reroute(step)) and misplaced.problem(step, run)
  if not problem then return clear_the_way(step) end
  if problem == 'is in no queue' then
    if not step.missing then
      step.missing = clock.timers
      steps.save(step)
    end
    if clock.timers - step.missing < (misplaced.is_with_stock_worker(step) and STOCK_PATIENCE or patience) then
      return
    end
  end
  repair(step, run)
  return true
end

---@param args maintenance.sweep
---@return Swept
return function(args)
  local repaired = 0
  local function sweep(item, push)
    local run = assert(runs.load(item.run))
    residence.need_known_format(run.session)
    -- Its steps are where the backlog will find them.
    if backlog.has(run) then return end
    local fresh -- repairing one step may change the others, so only the first is used as the page gave it
    if not item.ids then
      -- A task of the backlog may have failed.
      if run.parent and not run.stop then guards.follow_ancestors(run) end
      if run.stop and not item.cursor then
        children.check_lingering(run.id)
        if not children.any_left(run.id) then stopping.wind_down(run) end
      end
      local cursor, page = steps.pages(run)(item.cursor or '0')
      if cursor ~= '0' then push({ run = run.id, cursor = cursor }) end
      item.ids, fresh = {}, page[#page]
      for i, step in ipairs(page) do
        item.ids[i] = step.id
      end
    end
    while item.ids[1] do
      if budget.is_spent() then return push(item) end
      local id = table.remove(item.ids)
      local step = fresh or steps.load(run.id, id)
      fresh = nil
      if step and sweep_step(step, run, args.patience) then repaired = repaired + 1 end
      budget.spend(3)
    end
  end

  local cursor, left = unpack(redis.call('HMGET', keys.meta(), 'sweep_cursor', 'sweep_left'))
  local stack = left and journal.decode(left) or {}
  if not stack[1] then
    local scored
    cursor, scored = unpack(redis.call('ZSCAN', keys.active(), cursor or '0', 'COUNT', RUNS_PER_CALL))
    for i = 1, #scored, 2 do
      stack[#stack + 1] = { run = scored[i] }
    end
  end
  local page = math.min(math.floor(100 * #stack / RUNS_PER_CALL), 100)
  local rest = scans.work_through(stack, function(item, push) pcall(sweep, item, push) end)
  if rest or cursor ~= '0' then
    redis.call('HSET', keys.meta(), 'sweep_cursor', cursor, 'sweep_left', rest or '')
  elseif left then
    redis.call('HDEL', keys.meta(), 'sweep_cursor', 'sweep_left')
  end
  return replies.Swept({ repaired = repaired, pass_ended = not rest and cursor == '0', page = page })
end
