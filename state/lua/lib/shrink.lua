-- Redis gives every stream 4 kB to grow into, which is most of what a sleeping run would cost.
local SHORT_JOURNAL = 8

local function shrink_journal(session)
  local journal = key.journal .. session
  if redis.call('XLEN', journal) > SHORT_JOURNAL then return end
  -- A server that refuses these commands loses only memory.
  local dump = redis.pcall('DUMP', journal)
  if type(dump) == 'string' and #dump < 3000 then redis.pcall('RESTORE', journal, 0, dump, 'REPLACE') end
end
