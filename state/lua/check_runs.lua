#!lua flags=no-writes
-- Check that runs, their steps and the indexes agree, each run at one moment.
-- In:  runs
-- Out: for each run, {problems, ids of its unfinished steps}
--include misplaced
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
  if run.status and step.place ~= 'stopped' then report('is ' .. step.place .. ' after its run ended') end
  if step.place == 'stopped' and not (run.status or run.stop) then report('is stopped in a run that goes on') end
  if step.place == 'running' and run.turn ~= 'active' then report("runs out of its session's turn") end
end

local function check(id, problems, unfinished)
  local run = load_run(id)
  if not run then return 'has no readable record' end
  local steps = load_steps(run)
  for i, step in ipairs(steps) do
    unfinished[i] = step.id
    check_step(step, run, problems)
  end
  local listed, active = redis.call('ZSCORE', key.active, id), redis.call('GET', key.session .. run.session)
  if run.status and listed then return 'has ended but is listed as unfinished' end
  if not run.status and not listed then return 'is unfinished but not listed' end
  if not run.status and #steps == 0 then return 'is unfinished but has no unfinished step' end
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
