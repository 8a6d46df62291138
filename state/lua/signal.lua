#!lua
-- Give a signal to the wait that has listened longest for it, or keep it until its run ends.
-- In:  run or session, name (its hash), label (the name itself), payload, token; optional key (its hash)
-- Out: 'ok' | 'duplicate' | 'missing' | 'ended' | 'full'
--include signals
local MOST_KEPT = 1000
local run = load_answering_run(args.run or redis.call('GET', key.session .. args.session) or '')
if args.run and not run then return 'missing' end
-- A sender that has no key is still recognised for a while, in case its request is sent again.
local seen = args.key and key.signal_keys .. (run and run.session or args.session)
local first = seen and redis.call('HGET', seen, args.key) or redis.call('GET', key.sent .. args.token)
if first then return first == args.token and 'ok' or 'duplicate' end
if run and run.status then return 'ended' end

local function listening(listener)
  local run_id, operation = split_ref(string.sub(listener, NAME_BYTES + 1))
  local waiter, memo = load_run(run_id), load_memo(run_id, operation)
  if waiter and not waiter.status and memo and not memo.entry and not (memo.due and memo.due <= timer_now) then
    return waiter, operation, memo
  end
end

local function find_listener()
  for _, listener in ipairs(run and redis.call('LRANGE', key.listeners .. run.id, 0, -1) or {}) do
    if string.sub(listener, 1, NAME_BYTES) == args.name then
      redis.call('LREM', key.listeners .. run.id, 1, listener)
      if listening(listener) then return listening(listener) end
    end
  end
end

local mailbox, signal = key.signals .. (run and run.id or args.session), args.name .. ARGV[args.payload]
local waiter, operation, memo = find_listener()
if not waiter and redis.call('LLEN', mailbox) >= MOST_KEPT then return 'full' end
stamp_format()
if seen then redis.call('HSET', seen, args.key, args.token) else redis.call('SET', key.sent .. args.token, args.token, 'EX', 600) end
if run then record(run, {type = 'signalled'}, keep(run.session, args.label)) end
if waiter then
  receive(waiter, operation, memo, signal)
  wake(waiter.id, step_of(operation), 'inner')
else
  redis.call('RPUSH', mailbox, signal)
end
return 'ok'
