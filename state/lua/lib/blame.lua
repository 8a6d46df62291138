-- What follows an attempt that ended without a word: its process died, hung, or was stopped.
--include runs
local DEATHS_TO_PARK, HOST_LOSSES_TO_PARK = 3, 3

-- One bad step takes its neighbours with it, so only an end that nothing else can explain is counted.
-- Returns whether the step has used up its chances.
local function blame(step, cause)
  if cause == 'drain' or cause == 'forgotten' or cause == 'imported' then return false end
  if not step.lane then
    step.lane = 'suspect'
  elseif step.lane == 'suspect' then
    step.lane = 'alone'
  elseif cause ~= 'lost' then
    step.deaths = (step.deaths or 0) + 1
  elseif step.lane == 'alone' then
    -- A whole worker went, and others may have been running alone on it too.
    step.lane = 'sole'
  else
    step.host_losses = (step.host_losses or 0) + 1
  end
  return (step.deaths or 0) >= DEATHS_TO_PARK or (step.host_losses or 0) >= HOST_LOSSES_TO_PARK
end

local function interrupt(step, run, cause, detail, zombie)
  cut_nested(step, run, cause, detail, zombie)
  record_cut(step, run, cause, detail)
  local guilty = blame(step, cause)
  if step.replay == 'never' then
    doubt(step, run, zombie)
  elseif guilty then
    park(step, run, cause)
  else
    enqueue(step)
  end
  wind_down(run)
end

-- Interrupt a holder's steps whose deadline is up to `deadline`. Adds {queue, handler, 1 if it will run again} to `cut`.
local function interrupt_held(holder, deadline, cause, detail, cut)
  local held = redis.call('ZRANGEBYSCORE', key.held .. holder, '-inf', deadline, 'WITHSCORES')
  for i = 1, #held, 2 do
    -- One broken run must not keep the others from being recovered. The sweep parks it.
    pcall(function()
      local step = load_step(split_ref(held[i]))
      if step.place ~= 'running' or step.holder ~= holder then return end
      -- Silence is not death: the process may be cut off from Redis, and still at work.
      local zombie = cause == 'lost'
        and {deadline = tonumber(held[i + 1]), process = redis.call('HGET', key.holder .. holder, 'process')}
      interrupt(step, load_run(step.run), cause, detail, zombie)
      cut[#cut + 1] = {step.queue, step.handler, step.place == 'queued' and step.replay == 'safe' and 1 or 0}
    end)
    redis.call('ZREM', key.held .. holder, held[i])
  end
end

local function release_holder(holder, cause, detail, cut)
  interrupt_held(holder, '+inf', cause, detail, cut)
  redis.call('DEL', key.holder .. holder)
  redis.call('ZREM', key.holders, holder)
end

