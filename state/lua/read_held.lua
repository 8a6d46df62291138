#!lua flags=no-writes
-- The attempts that a holder has, as far as the store knows.
-- In:  holder
-- Out: each as run:step@fence
--include records
local held = {}
for _, ref in ipairs(redis.call('ZRANGE', key.held .. args.holder, 0, -1)) do
  local step = load_step(split_ref(ref))
  held[#held + 1] = step and step.fence and ref .. '@' .. step.fence or nil
end
return held
