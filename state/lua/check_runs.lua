#!lua flags=no-writes
-- Check that runs, their steps and the indexes agree, each run at one moment.
-- In:  runs
-- Out: for each run, {problems, ids of its unfinished steps}
--include misplaced

-- Whether anything is left that could wake a tool which has no timer.
local function can_be_woken(step, run)
  for _, other in ipairs(load_steps(run)) do
    if other.parent == step.id or other.caller == step.id then return true end
  end
  return redis.call('EXISTS', key.children .. run.id, key.listeners .. run.id) > 0
end

local function check_wait(step, run, report)
  if step.place == 'waiting' and step.wait == 'inner' and not can_be_woken(step, run) then
    report('waits for nothing')
  end
  if step.wait == 'effect' and not load_step(split_ref(step.behind)) then report('waits for a step that has ended') end
  if step.effect and redis.call('HGET', key.effect .. step.effect, 'owner') ~= step_ref(step) then
    report('acts under a business key that it does not own')
  end
  if step.wait == 'archive' and redis.call('EXISTS', key.wanted) == 0 then report('waits for a session that nobody will wake') end
  if step.wait == 'document' and redis.call('EXISTS', key.writers .. step.session) == 0 then
    report('waits for a document that nobody is writing')
  end
  if step.parent and not load_step(run.id, step.parent) then report('is nested in a step that has ended') end
end

local function check_step(step, run, problems)
  local function report(problem) problems[#problems + 1] = 'step ' .. step.id .. ' ' .. problem end
  local problem = misplaced(step, run)
  if problem and not with_stock_worker(step) then report(problem) end
  if step.place ~= 'uncertain' and redis.call('ZSCORE', key.uncertain, step_ref(step)) then
    report('is ' .. step.place .. ' and also listed as uncertain')
  end
  if step.job and step.place ~= 'delayed' and redis.call('ZSCORE', key.scheduled .. step.origin, step.job) then
    report('is ' .. step.place .. ' and also delayed')
  end
  check_wait(step, run, report)
  if run.status and step.place ~= 'stopped' then report('is ' .. step.place .. ' after its run ended') end
  if step.place == 'stopped' and not (run.status or run.stop) then report('is stopped in a run that goes on') end
  if step.place == 'running' and run.turn ~= 'active' then report("runs out of its session's turn") end
end

local function check(id, problems, unfinished)
  local run = peek_run(id)
  if not run then return not archived_run(id) and 'has no readable record' or nil end
  if select(2, residence(run.session)) then return end
  local steps = load_steps(run)
  for i, step in ipairs(steps) do
    unfinished[i] = step.id
    check_step(step, run, problems)
  end
  local listed, active = redis.call('ZSCORE', key.active, id), redis.call('GET', key.session .. run.session)
  if run.status and listed then return 'has ended but is listed as unfinished' end
  if not run.status and not listed then return 'is unfinished but not listed' end
  local children = redis.call('SMEMBERS', key.children .. id)
  if not run.status and #steps == 0 and #children == 0 then return 'is unfinished but has no unfinished step' end
  for _, child_id in ipairs(children) do
    local child = load_run(child_id)
    if not child or child.status then return 'waits for a child that has ended' end
    if (run.stop or run.status) and not child.stop then return 'has stopped, and its child has not' end
  end
  if run.status == 'done' and #steps > 0 then return 'is done but has unfinished steps' end
  if (run.turn == 'active') ~= (active == id) then return 'and its session disagree on whose turn it is' end
  if run.turn == 'inbox' and not (active and redis.call('LPOS', key.inbox .. run.session, id)) then
    return 'waits for a turn that will never come'
  end
end

local reports = {}
for i, id in ipairs(args.runs) do
  local problems, unfinished = {}, {}
  local checked, problem = pcall(check, id, problems, unfinished)
  problems[#problems + 1] = not checked and 'has a key of the wrong type' or problem
  reports[i] = {problems, unfinished}
end
return reports
