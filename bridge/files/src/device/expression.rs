//! Expressions, compiled to trees that are evaluated without allocating.

/// Something that an expression reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leaf {
    Signal(usize),
    /// A signal with its noise and faults, even outside a frame.
    Reported(usize),
    /// The byte of this buffer at this place.
    Byte(usize, usize),
    /// How many bytes this buffer holds.
    Length(usize),
    /// The address that the controller last used.
    Selected,
    /// Another unit's signal.
    External(usize),
    /// A field of the current request.
    Field(usize),
    /// A state cell, such as a counter.
    Cell(usize),
    /// The index of the array item that is being computed.
    Index,
    Time,
    Uptime,
    Running,
}

impl Leaf {
    /// The signal that it reads, in either way.
    pub fn signal(self) -> Option<usize> {
        if let Self::Signal(signal) | Self::Reported(signal) = self { Some(signal) } else { None }
    }
}

pub type Reader<'a> = &'a dyn Fn(Leaf) -> f64;

#[derive(Clone, Debug)]
pub enum Expression {
    Number(f64),
    Leaf(Leaf),
    /// A byte of this buffer.
    Byte(usize, Box<Self>),
    One(fn(f64) -> f64, Box<Self>),
    Two(fn(f64, f64) -> f64, Box<[Self; 2]>),
    /// Selects among the other parts by the first, counting from 0. Out of range it gives zero.
    Pick(Vec<Self>),
    /// Interpolates linearly at the first part, between the points that the others give in pairs.
    Interpolate(Vec<Self>),
}

impl Expression {
    pub fn evaluate(&self, read: Reader) -> f64 {
        match self {
            Self::Number(number) => *number,
            Self::Leaf(leaf) => read(*leaf),
            Self::Byte(buffer, place) => read(Leaf::Byte(*buffer, place.evaluate(read) as usize)),
            Self::One(function, a) => function(a.evaluate(read)),
            Self::Two(function, both) => function(both[0].evaluate(read), both[1].evaluate(read)),
            Self::Pick(parts) => index(parts[0].evaluate(read), parts.len() - 1)
                .map_or(0.0, |chosen| parts[1 + chosen].evaluate(read)),
            Self::Interpolate(parts) => {
                let (x, mut before) = (parts[0].evaluate(read), None);
                for [x1, y1] in
                    parts[1..].as_chunks().0.iter().map(|[x, y]| [x, y].map(|it| it.evaluate(read)))
                {
                    if x <= x1 {
                        return before.map_or(y1, |(x0, y0)| y0 + (y1 - y0) * (x - x0) / (x1 - x0));
                    }
                    before = Some((x1, y1));
                }
                before.map_or(0.0, |last| last.1)
            }
        }
    }

    pub fn constant(&self) -> Option<f64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    fn parts(&self) -> &[Self] {
        match self {
            Self::Number(_) | Self::Leaf(_) => &[],
            Self::One(_, part) | Self::Byte(_, part) => std::slice::from_ref(part),
            Self::Two(_, parts) => &parts[..],
            Self::Pick(parts) | Self::Interpolate(parts) => parts,
        }
    }

    /// Folds the expression to a number, if all of its parts are constants.
    pub fn folded(self) -> Self {
        let is_known = !matches!(self, Self::Leaf(_) | Self::Byte(..))
            && self.parts().iter().all(|part| part.constant().is_some());
        if is_known { Self::Number(self.evaluate(&|_| 0.0)) } else { self }
    }

    pub fn leaves(&self) -> Vec<Leaf> {
        if let Self::Leaf(leaf) = self {
            vec![*leaf]
        } else {
            self.parts().iter().flat_map(Self::leaves).collect()
        }
    }
}

/// `value` as an index into `count` items, if it is in range.
pub fn index(value: f64, count: usize) -> Option<usize> {
    (0.0..count as f64).contains(&value).then_some(value as usize)
}

/// Equal but for the rounding of a scale, as 3 × 0.1 and 0.3 are.
pub fn is_near(a: f64, b: f64) -> bool {
    a == b || (a - b).abs() < 4.0 * f64::EPSILON * a.abs().min(b.abs()).min(1e14)
}

pub type Unary = fn(f64) -> f64;
pub type Binary = fn(f64, f64) -> f64;

pub fn two(function: Binary, a: Expression, b: Expression) -> Expression {
    Expression::Two(function, Box::new([a, b])).folded()
}
