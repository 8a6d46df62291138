#!lua flags=allow-oom
-- Store what a workflow is about to see, or what it has stopped waiting for. A wait that is withdrawn takes no signal,
-- and gives back one that it has been given. A question is closed.
local memos = require('lib.steps.memos')
local questions = require('lib.steps.questions')
local runs = require('lib.runs.runs')
local signals = require('lib.runs.signals')
local steps = require('lib.steps.steps')

---@param args nested.observe
---@return boolean
return function(args)
  local step, run = steps.held_by(args.lease), runs.load(args.lease.run)
  if not (step and run) then return false end
  if args.number <= (step.seen or 0) then return true end

  for _, wait in ipairs(args.withdrawn) do
    local memo = memos.load(run.id, wait.operation)
    local question = memo and steps.load(run.id, wait.operation)
    if memo and question and question.asked_in then
      questions.withdraw(question, run, memo)
    elseif memo and not (memo.attempt or memo.total) then
      memo.withdrawn = true
      if memo.entry then signals.give_back(run, wait.operation, memo, wait.signal) end
      memos.save(run.id, wait.operation, memo)
    end
  end
  memos.add_observation(step, args.number, args.record)
  return true
end
