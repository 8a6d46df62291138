#!lua flags=allow-oom
-- ctx.sleep and ctx.wait_for. The time counts from the first call.
-- In:  the operation (see lib/inner); optional delay or at, signal (the hash of its name)
-- Out: {'done', event, payload} | {'due'} | {'wait'} | {'mismatch'}
--include inner
--include signals
local step, run, memo, new = enter()
if not step then return memo end
if memo.entry then return result_of(run, memo) end
if new then
  -- `now` is rounded down, and a timer must never be early.
  memo.due = args.at or (args.delay and timer_now + args.delay + math.min(args.delay, 1))
  save_memo(run.id, args.operation, memo)
end

local function take_signal(owner)
  local mailbox = key.signals .. owner
  for _, signal in ipairs(redis.call('LRANGE', mailbox, 0, -1)) do
    if string.sub(signal, 1, NAME_BYTES) == args.signal then
      redis.call('LREM', mailbox, 1, signal)
      receive(run, args.operation, memo, signal)
      return true
    end
  end
end

local due = memo.due and memo.due <= timer_now
-- A signal that came after the time was up does not count, however late the tool is entered again.
if args.signal and (new or not due) then
  local root = run.root and load_run(run.root) or run
  if take_signal(root.session) or take_signal(run.id) or take_signal(root.id) then return result_of(run, memo) end
  local listener = args.signal .. run.id .. ':' .. args.operation
  for _, owner in ipairs({run.id, root.id}) do
    local listeners = key.listeners .. owner
    if not due and not redis.call('LPOS', listeners, listener) then redis.call('RPUSH', listeners, listener) end
  end
end
return {due and 'due' or 'wait'}
