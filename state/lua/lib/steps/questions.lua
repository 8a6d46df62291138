-- A question is a nested step that a person performs. Each time that it is asked is an attempt.
local clock = require('lib.core.clock')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local memos = require('lib.steps.memos')
local places = require('lib.steps.places')
local steps = require('lib.steps.steps')

local questions = {}

-- It has no timer of its own: its tool is entered again when it is `due`.
---@param question Step
function questions.open(question, due)
  places.move(question, 'waiting')
  question.wait, question.due = 'question', due
  steps.save(question)
  redis.call('ZADD', keys.questions(), clock.now, steps.ref(question))
  redis.call('ZADD', keys.questions_in(question.asked_in), clock.now, steps.ref(question))
end

---@param question Step
function questions.has_expired(question) return question.due and question.due <= clock.timers end

---@param question Step
---@param run Run
function questions.note_unanswered(question, run, cause, problem)
  local event = { type = 'aborted', step = question.id, attempt = question.attempt, cause = cause, question = true }
  journal.record(run, event, problem)
end

-- Its tool no longer waits for it. If the tool comes to it again, it is asked anew.
---@param question Step
---@param run Run
---@param memo Memo
function questions.withdraw(question, run, memo)
  if question.wait then questions.note_unanswered(question, run, 'parent') end
  places.leave(question)
  steps.delete(question)
  memo.attempt = question.attempt
  memos.save(run.id, question.id, memo)
end

return questions
