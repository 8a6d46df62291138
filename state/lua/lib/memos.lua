-- What a tool's own steps, waits and calls have come to, kept until the tool's step is complete.
-- An operation's id is that step's id, a dot, and a hash of its name.
--include records

local function step_of(operation)
  return string.match(operation, '^(.*)%.')
end

local function memos_of(run_id, operation)
  return key.inner .. run_id .. ':' .. step_of(operation)
end

local function load_memo(run_id, operation)
  local memo = redis.call('HGET', memos_of(run_id, operation), operation)
  return memo and cjson.decode(memo)
end

local function save_memo(run_id, operation, memo)
  redis.call('HSET', memos_of(run_id, operation), operation, cjson.encode(memo))
end
