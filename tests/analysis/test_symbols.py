import pytest

from hpcprof.analysis.symbols import short_name


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void ns::Grid<3, double>::halo<int> (grid.cpp:7)", "ns::Grid::halo (grid.cpp:7)"),
        ("std::vector<int, std::allocator<int> > const& gather<int> (a.so)", "gather (a.so)"),
        ("unsigned long (anonymous namespace)::sum<long>", "(anonymous namespace)::sum"),
        ("Foam::Ostream& Foam::operator<< <double> (io.C:3)", "Foam::operator<<  (io.C:3)"),
        ("Field<float>::operator-> (f.h:1)", "Field::operator-> (f.h:1)"),
        ("void py::call<int>::init<py::init<bool, ratio<1l>, py::name, ...", "py::call::init"),
        ("Sum<int>::operator() (s.h:2)", "Sum::operator() (s.h:2)"),
        ("Sum<int>::operator double (s.h:2)", "Sum::operator double (s.h:2)"),
        ("run<int>(int)::{lambda(int)#1}::operator()", "run(int)::{lambda(int)#1}::operator()"),
    ],
)
def test_template_arguments_and_return_types_go(name, short):
    assert short_name(name).split() == short.split()


@pytest.mark.parametrize(
    "name",
    ["LAMMPS_NS::CommBrick::reverse_comm (liblammps.so.0)", "<module> (a.py:3)", "lmp+0x1a", "a<b"],
)
def test_other_names_stay(name):
    assert short_name(name) == name
