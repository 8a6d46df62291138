#!lua flags=allow-oom
-- ctx.ask: give the answer, or open the question, or close it because its time is up.
local clock = require('lib.core.clock')
local completion = require('lib.steps.completion')
local journal = require('lib.sessions.journal')
local memos = require('lib.steps.memos')
local notices = require('lib.runs.notices')
local questions = require('lib.steps.questions')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

---@param question Step
---@param run Run
local function expire(question, run, problem)
  local due = question.due
  questions.note_unanswered(question, run, 'failed', problem)
  completion.fail(question, run, problem)
  -- In a race it ended when it was due, however late its tool is entered.
  local memo = assert(memos.load(run.id, question.id))
  memo.at = due
  memos.save(run.id, question.id, memo)
  return memos.failure(run, question.id, memo)
end

---@param args nested.ask
---@return Progress
return function(args)
  local id = args.operation.id
  local reply, step, run, memo, is_new = memos.enter(args.operation)
  if reply then return reply end
  if memo.failed then return memos.failure(run, id, memo) end

  local question = not is_new and steps.load(run.id, id) or nil
  if not run.stop and (not question or question.place == 'nested') then
    if is_new then memos.save(run.id, id, memo) end
    question = question or steps.new(run, id, step.handler, step.queue)
    question.parent, question.attempt = step.id, math.max(question.attempt, memo.attempt or 0) + 1
    question.asked_in = (run.root and runs.peek(run.root) or run).session
    local input = values.keep(run.session, args.input)
    steps.set_payload(question, 'input', input)
    local intent = { type = 'intent', step = id, attempt = question.attempt, handler = step.handler, question = true }
    intent.replay, intent.worker, intent.seen = 'safe', step.holder, step.seen
    journal.record(run, intent, input)
    -- The clock is rounded down, and a timer must never be early.
    questions.open(question, args.at or (args.delay and clock.timers + args.delay + math.min(args.delay, 1)))
    local ref = steps.ref(question) .. ':' .. question.attempt
    notices.send(run, { event = 'question', step = question, subject = input, id = ref })
  end
  if question and question.wait == 'question' and questions.has_expired(question) then
    return expire(question, run, values.keep(run.session, args.unanswered))
  end
  return replies.Progress({ state = 'wait' })
end
