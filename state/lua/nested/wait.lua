#!lua flags=allow-oom
-- ctx.sleep and ctx.wait_for. The time counts from the first call.
local clock = require('lib.core.clock')
local memos = require('lib.steps.memos')
local replies = require('declared.replies')
local signals = require('lib.runs.signals')

---@param args nested.wait
---@return Progress
return function(args)
  local id, name = args.operation.id, args.signal
  local reply, _, run, memo, is_new = memos.enter(args.operation)
  if reply then return reply end
  -- The clock is rounded down, and a timer must never be early.
  if is_new then memo.due = args.at or (args.delay and clock.timers + args.delay + math.min(args.delay, 1)) end
  local was_withdrawn = memo.withdrawn
  memo.withdrawn = nil
  local is_due = memo.due and memo.due <= clock.timers

  -- A signal that came after the time was up does not count, however late the tool is entered again.
  if name and (is_new or not is_due) then
    local signal = signals.take_oldest(run, name)
    if signal then
      signals.receive(run, id, memo, signal)
      return memos.result(run, memo)
    end
    if not is_due then signals.listen(run, name, id, is_new) end
  end
  -- Last, since the search of a long mailbox takes several sends, and each must find the wait new.
  if is_new or was_withdrawn then memos.save(run.id, id, memo) end
  return replies.Progress({ state = is_due and 'due' or 'wait', at = memo.due })
end
