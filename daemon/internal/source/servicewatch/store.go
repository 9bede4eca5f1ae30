package servicewatch

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/podway/podway/daemon/internal/model/services"
)

// serviceEvent and sliceEvent have no object if it is gone, or of no interest.
type serviceEvent struct {
	ref     services.Ref
	service *services.Service
}

type sliceEvent struct {
	ref, owner services.Ref
	slice      *services.Slice
}

// store joins Services and slices, which arrive in any order.
type store struct {
	changed  func(services.Ref)
	services map[services.Ref]*services.Service
	// slices are by Service, which need not exist, and owners names the Service of each slice.
	slices                 map[services.Ref][]*services.Slice
	owners                 map[services.Ref]string
	sawServices, sawSlices bool
}

func newStore(changed func(services.Ref)) store {
	return store{
		changed: changed, services: map[services.Ref]*services.Service{},
		slices: map[services.Ref][]*services.Slice{}, owners: map[services.Ref]string{},
	}
}

func (s *store) synced() bool { return s.sawServices && s.sawSlices }

func (s *store) setService(e serviceEvent) {
	if e.service != nil {
		e.service.Slices = s.slices[e.ref]
	}
	switch {
	case reflect.DeepEqual(s.services[e.ref], e.service):
		return
	case e.service == nil:
		delete(s.services, e.ref)
	default:
		s.services[e.ref] = e.service
	}
	s.changed(e.ref)
}

func (s *store) setSlice(e sliceEvent) {
	if name, known := s.owners[e.ref]; known && (e.slice == nil || name != e.owner.Name) {
		delete(s.owners, e.ref)
		s.putSlice(services.Ref{Namespace: e.ref.Namespace, Name: name}, e.ref.Name, nil)
	}
	if e.slice != nil {
		s.owners[e.ref] = e.owner.Name
		s.putSlice(e.owner, e.ref.Name, e.slice)
	}
}

// putSlice makes a new list and a new Service, since readers may hold the old ones.
func (s *store) putSlice(owner services.Ref, name string, slice *services.Slice) {
	list := slices.DeleteFunc(slices.Clone(s.slices[owner]), func(old *services.Slice) bool { return old.Name == name })
	if slice != nil {
		list = append(list, slice)
		slices.SortFunc(list, func(a, b *services.Slice) int { return cmp.Compare(a.Name, b.Name) })
	}
	if reflect.DeepEqual(list, s.slices[owner]) {
		return
	}
	s.slices[owner] = list
	if len(list) == 0 {
		delete(s.slices, owner)
	}
	if old := s.services[owner]; old != nil {
		s.setService(serviceEvent{owner, new(*old)})
	}
}

func (s *store) replaceServices(all []serviceEvent) {
	listed := make(map[services.Ref]bool, len(all))
	for _, e := range all {
		listed[e.ref] = true
		s.setService(e)
	}
	for ref := range s.services {
		if !listed[ref] {
			s.setService(serviceEvent{ref: ref})
		}
	}
	s.sawServices = true
}

func (s *store) replaceSlices(all []sliceEvent) {
	listed := make(map[services.Ref]bool, len(all))
	for _, e := range all {
		listed[e.ref] = true
		s.setSlice(e)
	}
	for ref := range s.owners {
		if !listed[ref] {
			s.setSlice(sliceEvent{ref: ref})
		}
	}
	s.sawSlices = true
}
