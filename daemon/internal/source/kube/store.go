package kube

import (
	"iter"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// item is what the reflector sees of an object.
type item struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	// values has what each seat's reader made of the object.
	values []any
}

func (i *item) DeepCopyObject() runtime.Object { return new(*i) }
func (i *item) key() Key                       { return Key{i.Namespace, i.Name} }

// store is the reflector's store. It keeps nothing, and hands each item to the readers.
type store[O Object] []*seat[O]

// readers yields those that have not left, each with the number of its seat.
func (s store[O]) readers() iter.Seq2[int, reader[O]] {
	return func(yield func(int, reader[O]) bool) {
		for n, seat := range s {
			if r := seat.reader.Load(); r != nil && !yield(n, *r) {
				return
			}
		}
	}
}

func (s store[O]) item(o O, bookmark bool) *item {
	i := &item{values: make([]any, len(s))}
	i.Name, i.Namespace, i.ResourceVersion = o.GetName(), o.GetNamespace(), o.GetResourceVersion()
	if bookmark {
		i.Annotations = o.GetAnnotations() // marks the end of a streamed list
		return i
	}
	for n, r := range s.readers() {
		i.values[n] = r.convert(o)
	}
	return i
}

func (s store[O]) Add(o any) error { return s.Update(o) }
func (s store[O]) Resync() error   { return nil }

func (s store[O]) Update(o any) error {
	i := o.(*item)
	for n, r := range s.readers() {
		r.update(i.key(), i.values[n])
	}
	return nil
}

func (s store[O]) Delete(o any) error {
	for _, r := range s.readers() {
		r.update(o.(*item).key(), nil)
	}
	return nil
}

func (s store[O]) Replace(items []any, _ string) error {
	for n, r := range s.readers() {
		r.replace(items, n)
	}
	return nil
}
