package frame

import "sync"

// pool keeps buffers for reuse, so that memory does not grow with the number of entries.
type pool[T any] struct {
	create func() *T
	idle   sync.Pool
}

func (p *pool[T]) get() *T {
	if v, ok := p.idle.Get().(*T); ok {
		return v
	}
	return p.create()
}

func (p *pool[T]) put(v *T) { p.idle.Put(v) }
