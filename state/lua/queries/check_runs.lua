#!lua flags=no-writes
-- Check that runs, their steps and the indexes agree. A run of ordinary size is checked at one moment.
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local children = require('lib.runs.children')
local keys = require('declared.keys')
local misplaced = require('lib.steps.misplaced')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')
local runs = require('lib.runs.runs')
local scans = require('lib.core.scans')
local steps = require('lib.steps.steps')

-- Whether anything is left that could wake a tool which has no timer.
---@param step Step
---@param run Run
local function can_be_woken(step, run)
  local few = steps.if_few(run)
  for _, other in ipairs(few or {}) do
    if other.parent == step.id or other.caller == step.id then return true end
  end
  return not few or redis.call('EXISTS', keys.children(run.id), keys.listeners(run.id)) > 0
end

---@param step Step
---@param run Run
local function check_wait(step, run, report)
  if step.place == 'waiting' and step.wait == 'inner' and not can_be_woken(step, run) then
    report('waits for nothing')
  end
  if step.wait == 'effect' then
    -- Once the owner has ended, those in line go on one after another.
    local is_in_line = step.awaited_effect
      and redis.call('SISMEMBER', keys.effect_waiters(step.awaited_effect), steps.ref(step)) == 1
    if not (is_in_line or steps.at(step.behind)) then report('waits for a step that has ended') end
  end
  if step.effect and redis.call('HGET', keys.effect(step.effect), 'owner') ~= steps.ref(step) then
    report('acts under a business key that it does not own')
  end
  if step.wait == 'archive' and redis.call('EXISTS', keys.wanted()) == 0 then
    report('waits for a session that nobody will wake')
  end
  if step.wait == 'document' and redis.call('EXISTS', keys.writers(step.session)) == 0 then
    report('waits for a document that nobody is writing')
  end
  if step.parent and not steps.load(run.id, step.parent) then report('is nested in a step that has ended') end
end

---@param step Step
---@param run Run
local function check_step(step, run, report)
  local problem = misplaced.problem(step, run)
  if problem and not misplaced.is_with_stock_worker(step) then report(problem) end
  if step.place ~= 'uncertain' and redis.call('ZSCORE', keys.uncertain(), steps.ref(step)) then
    report('is ' .. step.place .. ' and also listed as uncertain')
  end
  if step.job and step.place ~= 'delayed' and redis.call('ZSCORE', keys.scheduled(step.origin), step.job) then
    report('is ' .. step.place .. ' and also delayed')
  end
  check_wait(step, run, report)
  if run.status and step.place ~= 'stopped' then report('is ' .. step.place .. ' after its run ended') end
  if step.place == 'stopped' and not (run.status or run.stop) then report('is stopped in a run that goes on') end
  if step.place == 'running' and run.turn ~= 'active' then report("runs out of its session's turn") end
end

---@param run Run
local function problem_of_run(run)
  local listed, active = redis.call('ZSCORE', keys.active(), run.id), redis.call('GET', keys.session(run.session))
  if run.status and listed then return 'has ended but is listed as unfinished' end
  if not run.status and not listed then return 'is unfinished but not listed' end
  local has_steps = redis.call('EXISTS', keys.steps(run.id)) == 1
  if not (run.status or has_steps) and not children.any_left(run.id) then
    return 'is unfinished but has no unfinished step'
  end
  if run.status == 'done' and has_steps then return 'is done but has unfinished steps' end
  if run.status and redis.call('EXISTS', keys.undo(run.id)) == 1 then
    return 'has ended but still lists effects to undo'
  end
  local is_final = run.status and not (run.joined or runs.may_resume(run))
  if is_final and redis.call('EXISTS', keys.signals(run.id)) == 1 then
    return 'has ended with signals that it did not report'
  end
  if (run.turn == 'active') ~= (active == run.id) then return 'and its session disagree on whose turn it is' end
  if run.turn ~= 'inbox' then return end
  local place = active and redis.call('LPOS', keys.inbox(run.session), run.id)
  budget.spend((place or 0) / 300)
  if not place then return 'waits for a turn that will never come' end
end

---@param run Run
local function problem_of_children(run, ids)
  for _, id in ipairs(ids) do
    local child = runs.load(id)
    if not child or child.status then return 'waits for a child that has ended' end
    if (run.stop or run.status) and not child.stop then return 'has stopped, and its child has not' end
  end
end

---@param args queries.check_runs
---@return Checked
return function(args)
  local problems, unfinished = {}, {}
  -- An item is a run, with the cursor of its `steps` or its `children` if they are more than a page.
  local function check(item, push)
    local function report(problem) problems[#problems + 1] = problem and item.run .. ' ' .. problem end
    local run, is_first = runs.peek(item.run), not (item.steps or item.children)
    if not run then
      return report(is_first and not residence.archived_run(item.run) and 'has no readable record' or nil)
    end
    if residence.is_newer(run.session) then return end
    -- Its tree is between two states.
    if backlog.has(run) then
      return report(
        not redis.call('ZSCORE', keys.backlog(), run.root or run.id) and 'has a backlog that is not listed' or nil
      )
    end
    if is_first or item.steps then
      local cursor, page = steps.pages(run)(item.steps or '0')
      for _, step in ipairs(page) do
        unfinished[#unfinished + 1] = steps.ref(step)
        check_step(step, run, function(problem) report('step ' .. step.id .. ' ' .. problem) end)
        budget.spend(3)
      end
      if cursor ~= '0' then push({ run = run.id, steps = cursor }) end
    end
    if is_first or item.children then
      local cursor, ids = scans.members(keys.children(run.id))(item.children or '0')
      report(is_first and problem_of_run(run) or problem_of_children(run, ids))
      if cursor ~= '0' then push({ run = run.id, children = cursor }) end
      budget.spend(2 + #ids)
    end
  end

  local stack = args.rest and cjson.decode(args.rest) or {}
  for i = #args.runs, 1, -1 do
    stack[#stack + 1] = { run = args.runs[i] }
  end
  local rest = scans.work_through(stack, function(item, push)
    if not pcall(check, item, push) then problems[#problems + 1] = item.run .. ' has a key of the wrong type' end
  end)
  return replies.Checked({ problems = problems, unfinished = unfinished, rest = rest })
end
