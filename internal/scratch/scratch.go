// Package scratch lends the buffers in which a text is built, so that only the finished text is allocated.
package scratch

import "sync"

// maxKept has room for the largest answer that is kept by default. A larger buffer would stay for good.
const maxKept = 2 << 20

// Buffer is empty when it is lent. Its user stores Bytes back after appending, so that the room is kept.
type Buffer struct{ Bytes []byte }

var buffers = sync.Pool{New: func() any { return &Buffer{make([]byte, 0, 1<<10)} }}

// Get lends a buffer.
func Get() *Buffer { return buffers.Get().(*Buffer) }

// Release ends all use of the buffer's bytes.
func (b *Buffer) Release() {
	if cap(b.Bytes) <= maxKept {
		b.Bytes = b.Bytes[:0]
		buffers.Put(b)
	}
}
