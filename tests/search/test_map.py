"""What the map shows, and that all of it is on the page."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from tableball.search.picture import NAMED_SORTIES, draw
from tests.search.incidents import HOME, Incident, box, clock, degrees, from_chart, line, walk


def words(axes):
    return [text.get_text() for text in axes.texts]


def squeezed(text):
    return "".join(text.split())


def test_every_note_is_whole_and_on_the_page(incident):
    notes = [f"Note {n} costs $1 or $2: " + "WM " * 70 + "end." for n in range(25)] + ["W" * 400]
    notes += [f"Sortie {name!r} has the same note." for name in ("a", "b's", "c")]
    figure = draw(replace(incident.run(), notes=notes), [])
    page = figure.axes[-1]

    shown = squeezed("".join(words(page)))
    assert all(squeezed(note) in shown for note in notes[:-3])
    assert squeezed("""Each of the sorties 'a', "b's", 'c' has the same note.""") in shown
    boxes = [text.get_window_extent() for text in page.texts]
    for own in boxes:
        assert figure.bbox.contains(*own.min)
        assert figure.bbox.contains(*own.max)
        assert own.count_overlaps(boxes) == 1


def test_tracks_are_named_and_drops_are_drawn(incident):
    road, wood = line((-2000, -200), (-500, -200)), line((-500, -200), (500, -200))
    points = np.vstack([road, wood[1:]])
    speeds = np.where(np.arange(len(points) - 1) < len(road) - 1, 60, 3)
    driven = incident.gpx(points, times=clock(points, speeds), name="driven.gpx")
    walked = incident.gpx(line((-500, 300), (500, 300)))
    sorties = [walk(driven, name="red", platform="foot"), walk(walked, name="_blue")]
    close, *_, page = draw(incident.run(sortie=sorties), []).axes

    for name, north in (("red", -200), ("_blue", 300)):
        [label] = [text for text in close.texts if text.get_text() == name]
        [track] = [own for own in close.lines if own.get_color() == label.get_color()]
        assert label.get_position()[1] == pytest.approx(north, abs=1)
        assert track.get_xydata()[[0, -1]].ravel() == pytest.approx(
            [-500, north, 500, north], abs=1
        )
    assert "driving 1,500 m" in words(page)
    assert any(np.allclose(own.get_xydata()[[0, -1]], road[[0, -1]], atol=1) for own in close.lines)
    assert "last known: 45°46.200'N 014°21.600'E, fix" in words(page)
    assert "last known" in words(close)


def test_numbers_do_not_hide_each_other_and_an_area_is_named_inside_it(incident):
    area = incident.polygons({"wood": box(-2000, -1500, -300, 1500)})
    result = incident.run(cell_m=20, sortie=[{"name": "dog", "area": area, "pod": 0.1}])
    texts = {text.get_text(): text for text in draw(result, []).axes[0].texts}
    boxes = [texts[number].get_window_extent() for number in "12345"]
    assert [own.count_overlaps(boxes) for own in boxes] == [1] * 5
    for name, shape in {"dog": result.areas["dog"], "Area A": result.assignments[0].shape}.items():
        assert shape.buffer(-20).contains(shapely.Point(texts[name].get_position()))


def test_of_many_tracks_those_that_added_most_are_named(incident):
    sorties = [
        walk(incident.gpx(line((-200, 40 * n), (200, 40 * n)), name=f"{n}.gpx"), name=f"t{n}")
        for n in reversed(range(NAMED_SORTIES + 6))
    ]
    key = words(draw(incident.run(sortie=sorties), []).axes[-1])
    named = {text.partition(":")[0] for text in key if text.startswith("t")}
    assert named == {f"t{n}" for n in range(NAMED_SORTIES)}
    assert any(text.startswith("other tracks (6)") for text in key)


@pytest.mark.parametrize("origin", [HOME, (179.999, -17), (0, 0), (-60, 89.99)])
def test_the_grids_labels_are_where_they_say(tmp_path, origin):
    close = draw(Incident(tmp_path, origin).run(), []).axes[0]
    west, south = close.get_xlim()[0], close.get_ylim()[0]
    edges = [(close.xaxis, lambda x: (x, south)), (close.yaxis, lambda y: (west, y))]
    for column, (edge, point) in enumerate(edges):
        said = [from_chart(label.get_text()) for label in edge.get_ticklabels()]
        real = degrees([point(tick) for tick in edge.get_ticklocs()], origin)[:, column]
        assert len(said) >= 2
        room = 0.01 if origin[1] > 89 and column == 0 else 1e-5
        assert (said - real + 180) % 360 - 180 == pytest.approx(0, abs=room)
