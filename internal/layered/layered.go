// Package layered builds a context whose life and values have different sources.
package layered

import "context"

// Context returns a context that ends with life. It takes each value from first or,
// if that has none, from second.
func Context(life, first, second context.Context) context.Context {
	return layers{life, first, second}
}

type layers struct {
	context.Context
	first, second context.Context
}

func (l layers) Value(key any) any {
	if value := l.first.Value(key); value != nil {
		return value
	}
	return l.second.Value(key)
}
