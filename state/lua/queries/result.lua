#!lua flags=no-writes
-- What a client that waits for a run must know, and no more.
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

---@param run Run
local function may_need_attention(run)
  if redis.call('EXISTS', keys.attention(run.id)) == 1 then return true end
  local few = steps.if_few(run)
  if not few then return redis.call('EXISTS', keys.parked(), keys.uncertain()) > 0 end
  for _, step in ipairs(few) do
    if step.place == 'parked' or step.place == 'uncertain' or step.place == 'unreadable' then return true end
  end
  return #few == 0
end

---@param args queries.result
---@return Result
return function(args)
  local run = runs.load(args.run)
  local entry = run and run.status == 'done' and not run.joined and journal.entry(run.session, run.result)
  if run and entry then
    return replies.Result({
      state = 'done',
      handler = run.handler,
      marker = entry.event,
      result = values.whole(run.session, entry.data),
    })
  end
  return replies.Result({ state = (not run or run.status or may_need_attention(run)) and 'unclear' or 'going' })
end
