package kube

import apierrors "k8s.io/apimachinery/pkg/api/errors"

// store hands what the reflector finds to a Watch's functions.
type store[O Object, V any] struct{ w Watch[O, V] }

func (s store[O, V]) pass(o any, to func(V)) error {
	if i, ok := o.(*item[V]); ok {
		to(i.value)
	}
	return nil
}

func (s store[O, V]) Add(o any) error    { return s.pass(o, s.w.OnUpdate) }
func (s store[O, V]) Update(o any) error { return s.pass(o, s.w.OnUpdate) }
func (s store[O, V]) Delete(o any) error { return s.pass(o, s.w.OnDelete) }
func (s store[O, V]) Resync() error      { return nil }

func (s store[O, V]) Replace(objects []any, _ string) error {
	values := make([]V, 0, len(objects))
	for _, o := range objects {
		_ = s.pass(o, func(v V) { values = append(values, v) })
	}
	s.w.OnReplace(values)
	return nil
}

// isRefusedOption recognises a server that cannot stream a list. The reflector
// then lists in pages, so it is no failure.
func isRefusedOption(err error) bool { return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) }
