-- A cursor of SCAN and its kin holds only in the server process that gave it. After a restart, a failover or a slot's
-- move it would skip items. So it carries that process's id, and the scan starts again in any other.
local cursors = {}

local server

local function own_server()
  if not server then
    local info = redis.pcall('INFO', 'server')
    server = type(info) == 'string' and string.match(info, 'run_id:(%x%x%x%x%x%x%x%x)') or ''
  end
  return server
end

-- Returns the next cursor, and the items. SCAN itself has no key.
---@return string, string[]
function cursors.scan(command, key, cursor, ...)
  if cursor ~= '0' then cursor = string.match(cursor, '^(%d+)@' .. own_server() .. '$') or '0' end
  local page = key and redis.call(command, key, cursor, ...) or redis.call(command, cursor, ...)
  return page[1] == '0' and '0' or page[1] .. '@' .. own_server(), page[2]
end

return cursors
