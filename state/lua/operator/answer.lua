#!lua flags=allow-oom
-- Store a person's answer to a question. It is answered once.
local actions = require('lib.core.actions')
local completion = require('lib.steps.completion')
local decisions = require('lib.runs.decisions')
local journal = require('lib.sessions.journal')
local questions = require('lib.steps.questions')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

local EXPIRED = { state = 'decided', first = 'expired' }

---@param run Run
---@param args operator.answer
local function why_closed(run, args)
  local earlier = decisions.earlier(run, args.token, 'resolved', args.step, 'attempt', args.attempt)
  if earlier then return earlier end
  local asked = decisions.event(run, 'intent', args.step, 'attempt', args.attempt)
  if not (asked and asked.question) then return replies.Verdict({ state = 'missing' }) end
  local closed = decisions.event(run, 'aborted', args.step, 'attempt', args.attempt)
  return replies.Verdict(closed and closed.cause == 'failed' and EXPIRED or { state = 'withdrawn' })
end

---@param args operator.answer
---@return Verdict
return function(args)
  local run, step = runs.load_to_change(args.run), steps.load(args.run, args.step)
  if not run then return replies.Verdict({ state = 'missing' }) end
  if not (step and step.wait == 'question' and step.attempt == args.attempt) then return why_closed(run, args) end
  if questions.has_expired(step) then return replies.Verdict(EXPIRED) end

  local event = { type = 'resolved', step = step.id, attempt = step.attempt, decision = 'done', question = true }
  event.token = args.token
  journal.record(run, event, values.keep(run.session, args.note.said))
  actions.log_for(run, args.note, 'answer')
  local marker = { type = 'marker', hash = args.answer.hash, ok = true, question = true }
  completion.complete(step, run, marker, values.keep(run.session, args.answer.result), nil, {})
  return replies.Verdict({ state = 'ok' })
end
