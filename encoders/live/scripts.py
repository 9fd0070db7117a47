"""The Lua scripts by which Redis reads and writes live rates. They only move bytes, and each does a bounded amount.

All take the `KEYS` below. A *frame* is four bytes of length and then so many bytes: many values cross in one argument,
since the client spends far longer on an argument than on a byte.

A *piece* of a write has, for each item, its table's number, and frames of its field and its value, if any. A write
of one piece is one script. The pieces of a longer one are first put in `journal`, and their nodes in `staged`, where
nobody looks. One script then commits them all: from there on readers look in `staged` before `sums`, while the writer,
or the next if that one is killed, drains the journal into the tables.
"""

KEYS = ("head", "sums", "events", "turn", "journal", "staged")
GONE = "OUTFOLD_GONE"
OUT_OF_TURN = "OUTFOLD_OUT_OF_TURN"

_WHOLE = f"""
local call, unpacked = redis.call, struct.unpack
local head, sums, events, turn, journal, staged = unpack(KEYS)
if call('EXISTS', head, sums, events) < 3 then return redis.error_reply('ERR {GONE}') end
"""

# ARGV begins with the writer's token, its lease in milliseconds, and the count of writes that it knows of. A replica
# that has taken over may lack some of those. A draft has no token, and the lease is its own.
_IN_TURN = f"""{_WHOLE}
if (ARGV[1] ~= '' and call('GET', turn) ~= ARGV[1]) or call('HGET', head, 'writes') ~= ARGV[3] then
  return redis.error_reply('ERR {OUT_OF_TURN}')
end
local function renew()
  for _, key in ipairs(ARGV[1] == '' and KEYS or {{turn}}) do call('PEXPIRE', key, ARGV[2]) end
end
local function each_item(piece, visit)
  local place = 1
  while place <= #piece do
    local number, field, value
    number, field, value, place = unpacked('>BI4c0I4c0', piece, place)
    visit(KEYS[2 + number], field, value)
  end
end
local function put(key, field, value)
  if value == '' then call('HDEL', key, field) else call('HSET', key, field, value) end
end
"""

# The empty fields keep the tables in being, so that one that is absent has been lost.
CREATE = """
redis.call('HSET', KEYS[1], 'generation', ARGV[2], 'setup', ARGV[3], 'progress', ARGV[4], 'writes', '0')
for number = 2, 3 do redis.call('HSET', KEYS[number], '', '') end
for number = 1, 3 do redis.call('PEXPIRE', KEYS[number], ARGV[1]) end
"""

IS_WHOLE = "return redis.call('EXISTS', KEYS[1], KEYS[2], KEYS[3]) == 3"
UNLINK = "redis.call('UNLINK', unpack(KEYS))"
FIELD = _WHOLE + "return call('HGET', head, ARGV[1])"

# ARGV: the generation, and for each level its key, the cut, and a frame of its probes. The reply has the
# horizon and the newest time, and for each probe a count and so many amounts, which add up to its total.
READ = f"""{_WHOLE}
local generation, progress, undrained = unpack(call('HMGET', head, 'generation', 'progress', 'undrained'))
if generation ~= ARGV[1] then return false end
local nodes = {{}}
local function node_at(field)
  nodes[field] = nodes[field] or (undrained and call('HGET', staged, field)) or call('HGET', sums, field) or ''
  return nodes[field]
end

local asked, reply, place = ARGV[2], {{string.sub(progress, 1, 16)}}, 1
while place <= #asked do
  local _, length = unpacked('>HI4', asked, place)
  local level, of_row, probes = string.sub(asked, place, place + 5 + length)
  of_row, probes, place = unpacked('>i8I4c0', asked, place + 6 + length)
  for start = 1, #probes, 14 do
    local track, width, back = unpacked('>c2I4I8', probes, start)
    local root, cut, count, amounts = level .. track, of_row - back, 0, ''
    local node = node_at(root)
    -- A node has a byte of height and eight of `until`, then its cuts, and then their totals.
    while node ~= '' and unpacked('>i8', node, 10) <= cut do
      local size = (#node - 9) / (8 + width)
      local low, high = 0, size - 1
      if unpacked('>i8', node, 10 + 8 * high) <= cut then low = high end
      while low < high do
        local middle = math.ceil((low + high) / 2)
        if unpacked('>i8', node, 10 + 8 * middle) <= cut then low = middle else high = middle - 1 end
      end
      local first, height = 10 + 8 * size + width * low, string.byte(node)
      local amount = string.sub(node, first, first + width - 1)
      if string.find(amount, '%Z') then count, amounts = count + 1, amounts .. amount end
      if height == 0 then break end
      node = node_at(root .. string.char(height - 1) .. string.sub(node, 10 + 8 * low, 17 + 8 * low))
    end
    reply[#reply + 1] = string.char(count) .. amounts
  end
end
return table.concat(reply)
"""

ONLY_READING = (IS_WHOLE, FIELD, READ)

TAKE_TURN = f"""{_WHOLE}
if not call('SET', turn, ARGV[1], 'NX', 'PX', ARGV[2]) then return false end
local generation, progress, writes = unpack(call('HMGET', head, 'generation', 'progress', 'writes'))
if not writes then call('HSET', head, 'writes', '0') end
local unfinished = call('EXISTS', journal, staged) + call('HEXISTS', head, 'undrained')
return {{generation, progress, tonumber(writes or 0), unfinished}}
"""

# ARGV: the token, and the lease that is left to it, where 0 ends the turn.
LEASE = "if redis.call('GET', KEYS[4]) == ARGV[1] then redis.call('PEXPIRE', KEYS[4], ARGV[2]) end"

# ARGV[4]: a table's number. ARGV[5]: frames of fields. The reply has frames of their values, up to ARGV[6] bytes.
FIND = f"""{_IN_TURN}
renew()
local asked, place, reply, room = ARGV[5], 1, {{}}, tonumber(ARGV[6])
while place <= #asked and room > 0 do
  local field
  field, place = unpacked('>I4c0', asked, place)
  local value = call('HGET', KEYS[2 + ARGV[4]], field) or ''
  reply[#reply + 1], room = struct.pack('>I4', #value) .. value, room - #value
end
return table.concat(reply)
"""

SCAN = _IN_TURN + "renew() return call('HSCAN', KEYS[2 + ARGV[4]], ARGV[5], 'COUNT', ARGV[6])"

# ARGV[4]: a piece. Redis looks at its memory only at a script's first write, so that must be one that it can refuse.
STAGE = f"""{_IN_TURN}
call('HINCRBY', head, 'writes', '1')
call('RPUSH', journal, ARGV[4])
each_item(ARGV[4], function(key, field, value) if key == sums then call('HSET', staged, field, value) end end)
renew()
"""

# ARGV[4]: the last piece, which shares no item with the others. ARGV[5]: the progress. ARGV[6]: how many are staged.
WRITE = f"""{_IN_TURN}
if call('LLEN', journal) ~= tonumber(ARGV[6]) then return redis.error_reply('ERR {OUT_OF_TURN}') end
call('HINCRBY', head, 'writes', '1')
renew()
each_item(ARGV[4], put)
call('HSET', head, 'progress', ARGV[5])
if ARGV[6] ~= '0' then call('HSET', head, 'undrained', ARGV[6]) end
"""

# It says whether more is left. What was never committed is dropped.
DRAIN = f"""{_IN_TURN}
renew()
local left = tonumber(call('HGET', head, 'undrained') or 0)
if left == 0 then
  call('HDEL', head, 'undrained')
  call('UNLINK', journal, staged)
  return 0
end
local piece = call('LPOP', journal)
if not piece then -- it was evicted, and the tables hold half a write
  call('UNLINK', sums)
  return redis.error_reply('ERR {GONE}')
end
each_item(piece, put)
call('HSET', head, 'undrained', left - 1)
return 1
"""

MARK = _WHOLE + "call('HSET', head, ARGV[1], ARGV[2])"

# KEYS go on with the draft's. ARGV: the token of the turn, or none where there must be no whole rates yet, and
# the count of the draft's writes.
ADOPT = f"""
local call = redis.call
if call('EXISTS', KEYS[7], KEYS[8], KEYS[9]) < 3 then return redis.error_reply('ERR {GONE}') end
local is_whole = call('EXISTS', KEYS[1], KEYS[2], KEYS[3]) == 3
if ARGV[1] ~= '' and not is_whole then return redis.error_reply('ERR {GONE}') end
if (is_whole and call('GET', KEYS[4]) ~= ARGV[1]) or call('HGET', KEYS[7], 'writes') ~= ARGV[2] then
  return redis.error_reply('ERR {OUT_OF_TURN}')
end
call('HINCRBY', KEYS[7], 'writes', '1')
if is_whole then -- the streams' marks stay
  local fields = call('HGETALL', KEYS[1])
  for place = 1, #fields, 2 do call('HSETNX', KEYS[7], fields[place], fields[place + 1]) end
end
call('UNLINK', KEYS[1], KEYS[2], KEYS[3], KEYS[5], KEYS[6])
for number = 1, 3 do
  call('RENAME', KEYS[number + 6], KEYS[number])
  call('PERSIST', KEYS[number])
end
"""

# In the first layout `sums` was a sorted set. ARGV[4]: the member after which to go on.
SCAN_FIRST_LAYOUT = _IN_TURN + "renew() return call('ZRANGEBYLEX', sums, '(' .. ARGV[4], '+', 'LIMIT', '0', '1000')"
