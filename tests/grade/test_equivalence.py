"""Each line is a gold, then answers that equal it, then after ≠ answers that do not."""
# ruff: noqa: E501

import pytest

from evalharness.grade import equivalent, grade

TABLES = {
    "numbers": r"""
        1250 ¦ 1,250 ¦ 1{,}250 ¦ 1\,250 ¦ 1 250 ¦ \$1,250.00 ¦ +1250 ¦ 1250. ¦ 1.25e3 ¦ １２５０ ≠ 1.250 ¦ 1, 250 ¦ 12,50 ¦ -1250 ¦ (1,250)
        1234567.5 ¦ 1,234,567.50 ¦ 1\,234\,567.5 ¦ 1,\!234,\!567.5 ≠ 1,234,567
        1000 ¦ 10^3 ¦ 1,000 ¦ one thousand ¦ \text{1,000} ≠ 1, 0 ¦ 1.000
        0 ¦ -0 ¦ 0.00 ¦ \text{zero} ¦ \sin\pi ¦ \ln 1 ≠ \emptyset ¦ 10^{-400} ¦ e^{-1000} ¦ \frac{0}{0} ¦ 3x-y=0
        -5 ¦ -\$5 ¦ \$-5 ¦ - 5 ¦ (-5) ¦ \text{negative } 5 ¦ –5 ≠ 5 ¦ \pm 5
        25 ¦ 025 ¦ twenty-five ¦ 25\text{th} ¦ 25^{\text{th}} ¦ 25th ¦ \mathbf{25} ¦ \textcolor{red}{25} ¦ \textbf{(C)}\ 25 ≠ 2 5 ¦ 25! ¦ 25i ¦ 25x ¦ 25e ¦ 2^5
        \frac{1}{3} ¦ 0.\overline{3} ¦ 0.\dot{3} ¦ 0.(3) ¦ 3^{-1} ¦ ⅓ ¦ \frac26 ¦ \text{one third} ≠ 0.3333333333333333 ¦ 0.33 ¦ \frac{1}{3}x
        \frac16 ¦ 0.1\overline{6} ¦ 0.1\bar6 ≠ 0.\overline{16}
        -\frac{3}{4} ¦ \frac{-3}{4} ¦ \frac{3}{-4} ¦ -.75 ¦ -3/4 ¦ -(3/4) ¦ 3 \div -4 ≠ \frac{-3}{-4}
        \frac{1000}{3} ¦ \frac{1,000}{3} ¦ 333\frac13 ¦ 333 1/3 ≠ 333
        -\frac{7}{2} ¦ -3\frac{1}{2} ¦ -3 1/2 ¦ -3½ ¦ -3\tfrac12 ¦ -3\,\frac{1}{2} ≠ -\frac52 ¦ -\frac32
        \frac{3}{125} ¦ 3/125 ¦ \frac 3{125} ≠ \frac{31}{25}
        4000000 ¦ 4 \text{ million} ¦ \$4 million ¦ 4\times10^6 ¦ 4 million dollars ≠ 4 ¦ 4 \text{ billion}
        10^{-12} ¦ 0.000000000001 ¦ 1e-12 ≠ 0 ¦ 10^{-13}
    """,
    "units": r"""
        12 ¦ 12\text{ cm}^2 ¦ 12 cm² ¦ 12\,\mathrm{m/s^2} ¦ 12 m ¦ 12cm ¦ 12 miles per hour ¦ 12 km/h ¦ 12\text{ sq. ft.} ¦ 12^\circ\text{C} ¦ 12\% ¦ 12 \text{ units squared} ¦ 12 min ¦ 12\text{ m}\cdot\text{s}^{-1} ¦ €12 ¦ 12 \text{ 个} ¦ 12 USD ¦ 12 \text{ (dollars)} ¦ 12 years old ¦ 12\ \Omega ¦ 12 \text{ dollars a day}
        12 ≠ 12 \text{ or more} ¦ 12 \text{ thousand} ¦ 12 \text{ dozen} ¦ 12 \text{ squared} ¦ \text{not } 12 ¦ \text{at least } 12 ¦ 12 \text{ feet } 3 \text{ inches} ¦ 12 abc ¦ 12\mathrm{i} ¦ 12\text{ pi} ¦ 12m ¦ >12 ¦ 12+ ¦ 12k ¦ 12 \text{ is wrong} ¦ 12 \text{ and a half} ¦ 12\mathrm{x} ¦ 12\mathrm{e}
        9\pi \text{ cm}^2 ¦ 9\pi ¦ 9π square units ¦ 9*pi ¦ 9pi ≠ 9 ¦ 28.27 ¦ 9\pi^2
        25\% ¦ 25 ¦ 25 percent ¦ 25.0\% ≠ 0.25 ¦ 2.5\%
        \frac{1}{2} ¦ \sin 30^\circ ¦ \cos(60°) ¦ \sin\frac{\pi}{6} ¦ \frac12 \text{ or } 0.5 ¦ \frac12 = 0.5 ≠ \sin 30 ¦ \frac12 \text{ or } 0.6
    """,
    "radicals and constants": r"""
        2\sqrt{3} ¦ \sqrt{12} ¦ 2*sqrt(3) ¦ 2√3 ¦ √12 ¦ 12^{1/2} ¦ \frac{6}{\sqrt3} ¦ 2\sqrt3 \approx 3.46 ¦ 2\sqrt{3} \text{ (about 3.46)} ¦ 2sqrt3 ¦ 12**0.5 ≠ 3.4641016151377545870548926830117 ¦ 3\sqrt2 ¦ \sqrt[2]{3} ¦ 2\sqrt3 + 10^{-300}
        -2 ¦ \sqrt[3]{-8} ¦ \log_2 \frac14 ¦ \log_{1/2} 4 ¦ \lfloor -1.5 \rfloor ¦ -|{-2}| ¦ 2i^2 ¦ 2e^{i\pi} ≠ \sqrt{-4} ¦ \lceil -1.5 \rceil
        3 ¦ \log_2 8 ¦ \log_28 ¦ log2(8) ¦ \log 1000 ¦ \lg 1000 ¦ \binom{3}{1} ¦ {3 \choose 2} ¦ \gcd(6, 9) ¦ \lfloor \sqrt3\sqrt3 \rfloor ¦ \max(1,3) ¦ \log_{10}(1000) ≠ \ln 1000 ¦ \pi ¦ 3 + e^{-900}
        \frac{\pi}{4} ¦ \arctan 1 ¦ \tan^{-1}(1) ¦ \frac14\pi ¦ 0.25\pi ¦ \arcsin\frac{\sqrt2}{2} ≠ 0.785398 ¦ \cot 1 ¦ \frac{4}{\pi}
        3 - 4i ¦ -4i + 3 ¦ (2-i)^2 ¦ 3 - 4\mathrm{i} ¦ \frac{25}{3+4i} ¦ 3 - \sqrt{-16} ≠ 3 + 4i ¦ 3 ¦ 5 ¦ 4 - 3i
        \infty ¦ +\infty ¦ ∞ ¦ \text{infinity} ≠ -\infty ¦ \frac{1}{0} ¦ \tan\frac{\pi}{2}
        \frac{4}{33} ¦ 0.121212\ldots ¦ 0.121212... ¦ 1 + -\frac{29}{33} ≠ 0.121212 ¦ 0.12\ldots
        3 \text{ km east} ¦ 3 ¦ 3 km east ≠ 3 \text{ km west}
        15 ¦ 5!! ¦ \frac{6!}{2!4!} ¦ C(6,2) ¦ C_6^2 ≠ 5!
    """,
    "algebra": r"""
        x^2 - 1 ¦ (x-1)(x+1) ¦ x**2 - 1 ¦ -1 + x^{2} ¦ f(x) = x^2 - 1 ¦ y = x^2-1 ¦ P(x) = (x+1)(x-1) ≠ (x-1)^2 ¦ y^2 - 1 ¦ X^2-1 ¦ x^2 - 1 = 0 ¦ x^2 = 1
        |x| ¦ \sqrt{x^2} ¦ \left|-x\right| ¦ abs(x) ≠ x ¦ -x
        100 - x ≠ |x - 100|
        2\ln x ¦ \ln(x^2) ¦ \ln x^2 ≠ \ln(2x) ¦ \ln^2 x ¦ (\ln x)^2
        \sin 2x ¦ 2\sin x\cos x ¦ 2 sin(x) cos(x) ¦ 2sinx cosx ≠ 2\sin x ¦ \sin^2 x ¦ x\sin 2
        \frac{n(n+1)}{2} ¦ \binom{n+1}{2} ¦ n(n+1)/2 ¦ \frac{(n+1)!}{2(n-1)!} ≠ \binom{n}{2}
        \lceil n/2 \rceil ¦ \left\lfloor \frac{n+1}{2} \right\rfloor ≠ \lfloor n/2 \rfloor ¦ n/2
        2^{n+1} ¦ 2 \cdot 2^n ¦ 2^(n+1) ≠ 2^n + 1
        a_1 + a_{2} ¦ a_2 + a_1 ¦ a₁ + a₂ ≠ 2a_1 ¦ a_1 + a_3 ¦ 2a
        abc ¦ cab ¦ a \cdot b \cdot c ≠ ab
        \frac{x}{2} + 3 ¦ 1/2x + 3 ¦ 0.5x+3 ≠ \frac{x+3}{2} ¦ \frac{1}{2x} + 3
        f(x) + f(y) ¦ f(y) + f(x) ≠ f(x+y)
        \sqrt{x - 9000} ¦ (x-9000)^{1/2} ≠ \sqrt{x - 9001}
        \alpha + \theta ¦ θ + α ≠ \alpha + \beta
        1 ≠ (-1)^{m+n} ¦ (-1)^n ¦ \cos(n\pi)
        \binom{a}{2} ¦ \frac{a^2 - a}{2} ≠ \frac{a^2 + a}{2}
        2\arctan\frac{t}{\sqrt{1-t^2}} ¦ 2\arcsin t ≠ 2\arccos t
        a_1 + \cdots + a_n ¦ a_n + \ldots + a_1 ≠ a_1 + a_n
        \frac{\pi}{2} + 2k\pi ¦ x = 2\pi k + \pi/2, k \in \mathbb{Z} ≠ \frac{\pi}{2} + k\pi, k \in \mathbb{Z}
        2mn ¦ 2nm ¦ 2 m n ≠ 2
        \pi r^2 h ¦ h\pi r^2 ¦ πr²h ≠ \pi r^2
        \sum_{k=1}^{n} k^3 ¦ S = \sum_{k=1}^n k^{3} ≠ \sum_{k=1}^{n} k^2
    """,
    "equations": r"""
        y = 2x + 3 ¦ 2x - y + 3 = 0 ¦ 2x + 3 ¦ 2x + 3 = y ¦ x = \frac{y-3}{2} ¦ y - 5 = 2(x - 1) ¦ f(x) = 2x+3 ≠ y = 2x - 3 ¦ y > 2x + 3 ¦ 3 ¦ 0 = 0 ¦ x = 2y + 3
        xy = 1 ¦ y = \frac{1}{x} ≠ xy = 2 ¦ x^2y = x
        x^2 + y^2 = 25 ¦ y^2 = 25 - x^2 ≠ 25 ¦ x + y = 5 ¦ x^2 + y^2 \le 25
        x = 5 ¦ 5 ¦ 5 = x ¦ x = \frac{10}{2} ¦ x = 10/2 = 5 ≠ y = 5 ¦ x = -5 ¦ x \ne 5 ¦ x \ge 5 ¦ x^2 = 25
        7 ¦ m + n = 7 ¦ AB = 7 ¦ \text{Area} = 7 ¦ f(2) = 7 ¦ 3 + 4 = 7 ¦ \angle ABC = 7^\circ ¦ x_{\max} = 7 ¦ \text{The answer is } 7 ¦ \text{Maximum value: } 7 ¦ \frac{a}{b} = 7 ¦ P(\text{win}) = 7 ¦ |z| = 7 ¦ \{7\} ¦ x \approx 7 ¦ \sin\theta = 7 ≠ 2x + 3y = 7 ¦ x < 7 ¦ x \neq 7 ¦ 7 = 8 ¦ x = 6, y = 7
        a + b \ge 2c ¦ 2c \le a + b ¦ a + b - 2c \geq 0 ≠ a + b \le 2c ¦ a + b > 2c
        a < b < c ¦ c > b > a ≠ b < a < c ¦ a < c < b
    """,
    "sets of reals": r"""
        (-\infty, 1) \cup (3, \infty) ¦ x < 1 \text{ or } x > 3 ¦ x > 3, x < 1 ¦ \mathbb{R} \setminus [1, 3] ¦ (-inf, 1) U (3, inf) ¦ x \in (3, +\infty) \cup (-\infty, 1) ¦ \{x \mid x < 1 \text{ or } x > 3\} ¦ (-∞,1)∪(3,∞) ≠ (1, 3) ¦ x \le 1 \text{ or } x > 3 ¦ x > 3 ¦ x < 1 \text{ or } y > 3
        [-2, 2] ¦ -2 \le x \le 2 ¦ 2 \ge t \ge -2 ¦ |x| \le 2 ¦ x \ge -2 \text{ and } x \le 2 ¦ [-2, 0] \cup (0, 2] ¦ \{x \in \mathbb{R} : -2 \leq x \leq 2\} ¦ -2 <= x <= 2 ≠ (-2, 2) ¦ \{-2, 2\} ¦ -2, 2 ¦ [2, -2] ¦ x \ge -2 \text{ or } x \le 2
        x \neq 3 ¦ (-\infty, 3) \cup (3, \infty) ¦ \mathbb{R} - \{3\} ≠ 3 ¦ \mathbb{R} ¦ x = 3
        (-\infty, \infty) ¦ \mathbb{R} ¦ \text{all real numbers} ¦ x \in \mathbb{R} ≠ (0, \infty)
        \{0\} \cup [1, \infty) ¦ a = 0 \text{ or } a \ge 1 ≠ [0, \infty) ¦ [1, \infty)
        (0, 1) \cup (1, \infty) ¦ x > 0, x \ne 1 ≠ x > 0
        x > 2 ¦ 2 < x ¦ (2, \infty) ¦ 2x > 4 ≠ x \ge 2 ¦ 2 ¦ x < 2
        (a, 2a] ¦ a < x \le 2a ≠ [a, 2a] ¦ (a, 3a]
        \emptyset ¦ \varnothing ¦ \text{No solution} ¦ \{\} ¦ \text{no real solutions} ≠ 0 ¦ \{0\}
    """,
    "lists and tuples": r"""
        -1, 4 ¦ 4, -1 ¦ x = 4 \text{ or } x = -1 ¦ x_1 = 4, x_2 = -1 ¦ \{4, -1\} ¦ x \in \{-1, 4\} ¦ 4 and -1 ¦ 4; -1 ¦ x = 4,\quad x = -1 ≠ 4 ¦ -1, 4, 5 ¦ (-1, 4) ¦ [-1, 4] ¦ 1, -4 ¦ 4, 4
        1, 5 ¦ Maximum: 5, Minimum: 1 ¦ \text{minimum value } 1, \text{ maximum value } 5 ¦ \max = 5, \min = 1 ≠ Maximum: 5
        \text{max} = 5, \text{min} = 1 ¦ Minimum: 1, Maximum: 5 ≠ Minimum: 5, Maximum: 1
        1, \frac13 ¦ 1 \text{ and } 1/3 ≠ \frac43
        2, 2, 3 ¦ 3, 2, 2 ¦ 2, 3, \text{ and } 2 ≠ 2, 3, 3
        120,240 ¦ 240, 120 ¦ 120240 ≠ 120 ¦ 120, 241
        \frac{-1 \pm \sqrt5}{2} ¦ \frac{\sqrt5 - 1}{2}, -\frac{1+\sqrt5}{2} ¦ x = -\frac12 \pm \frac{\sqrt5}{2} ≠ \frac{-1+\sqrt5}{2} ¦ \frac{1 \pm \sqrt5}{2}
        (1,2), (1,-2), (-1,2), (-1,-2) ¦ (\pm 1, \pm 2) ≠ (\pm 1, \mp 2) ¦ (\pm 2, \pm 1)
        (3, -1) ¦ x = 3, y = -1 ¦ y = -1, x = 3 ¦ (x, y) = (3, -1) ¦ \langle 3, -1 \rangle ¦ P(3, -1) ¦ 3, -1 ≠ (-1, 3) ¦ x = -1, y = 3 ¦ (3, -1, 0) ¦ \{3, -1\} ¦ 3 \text{ or } -1
        x = 1, y = 2 ¦ y = 2, x = 1 ¦ (1, 2) ¦ 1, 2 ¦ \begin{cases} x = 1 \\ y = 2 \end{cases} ≠ x = 2, y = 1 ¦ 2, 1 ¦ (2, 1)
        (1, 2), (3, 4) ¦ (3,4) \text{ and } (1,2) ¦ \{(3,4), (1,2)\} ¦ (x,y) = (1,2), (3,4) ≠ (2, 1), (4, 3) ¦ (1, 2, 3, 4) ¦ (1,2)
        (100,200) ¦ (100, 200) ≠ 100200 ¦ (200,100)
        \text{Ann and Bob} ¦ Bob, Ann ≠ \text{Ann}
        y = \pm 2x ¦ y = 2x \text{ or } y = -2x ≠ y = 2x
    """,
    "matrices": r"""
        \begin{pmatrix} 1 \\ 2 \end{pmatrix} ¦ (1, 2) ¦ \left(\begin{array}{c} 1 \\ 2 \end{array}\right) ¦ \frac12\begin{bmatrix} 2 \\[2pt] 4 \end{bmatrix} ¦ \mathbf{v} = \begin{pmatrix}1\\2\end{pmatrix} ¦ \vec{v} = (1, 2)^T ≠ \begin{pmatrix} 2 \\ 1 \end{pmatrix} ¦ \begin{pmatrix} 1 & 2 \end{pmatrix} ¦ 2
        \begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix} ¦ [[1, 2], [3, 4]] ¦ -\begin{pmatrix} -1 & -2 \\ -3 & -4 \end{pmatrix} ≠ \begin{vmatrix} 1 & 2 \\ 3 & 4 \end{vmatrix} ¦ (1, 2, 3, 4)
    """,
    "bases, times and ratios": r"""
        1011_2 ¦ 1011 ¦ (1011)_2 ¦ 1011_{\text{two}} ¦ 1011 \text{ (base 2)} ¦ 1011₂ ¦ \text{1011}_2 ≠ 11 ¦ 1011_3 ¦ 10112 ¦ 1101_2
        2F_{16} ¦ 2f ¦ \mathrm{2F}_{16} ≠ 47 ¦ 2E_{16}
        4:30 \text{ p.m.} ¦ 4:30pm ¦ 16:30 ¦ 4:30 ¦ 04:30 \text{ P.M.} ¦ 4\!:\!30 ¦ 4{:}30 ≠ 4:30 \text{ a.m.} ¦ 2:15 \text{ p.m.} ¦ 4 ¦ \frac{2}{15} ¦ 4:03
        6:00 ¦ 6 \text{ PM} ≠ 3:00 ¦ 6:01
        2:30 ≠ \frac{1}{15} ¦ 1:15
        1:10:20 ≠ 2:20:40
        3:4 ¦ 3 : 4 ¦ 6:8 ¦ 3 \text{ to } 4 ≠ 4:3 ¦ 3 ¦ 3:4:5
    """,
    "choices and words": r"""
        C ¦ (C) ¦ c ¦ \text{C} ¦ C. 42 ¦ \textbf{(C) } 12\pi ¦ \text{Option C} ¦ C) a warm front ¦ \mathrm{(C)} ¦ \text{C: ice and rock} ≠ B ¦ C, D ¦ \text{(C) or (D)} ¦ CD ¦ \text{not C} ¦ \text{Cat} ¦ C + 1 ¦ \text{(C) or A}
        \text{Monday} ¦ monday ¦ \textbf{MONDAY} ¦ \text{Monday.} ≠ \text{Dynamo} ¦ \text{not Monday} ¦ \text{Monday or Tuesday}
        \text{no} ¦ No ≠ on ¦ \text{yes}
        odd ¦ \text{Odd} ≠ dod
        tea ≠ eat
        \text{ellipse} ¦ \text{an ellipse} ≠ \text{circle}
        \text{right triangle} ¦ Right Triangle ≠ \text{triangle} ¦ \text{acute triangle}
        ABC ¦ \text{ABC} ≠ BCA
        R ≠ r
    """,
    "huge values": r"""
        2^{2^{100}} ¦ 4^{2^{99}} ¦ 2 \cdot 2^{2^{100} - 1} ≠ 2^{2^{100}} + 1 ¦ 2^{2^{101}} ¦ 3^{2^{100}} ¦ -2^{2^{100}}
        5^{5^{5^{5^5}}} ¦ 5^{5^{5^{3125}}} ≠ 5^{5^{5^{5^4}}} ¦ 5
        (10^6)! ¦ 10^6 \cdot 999999! ≠ 999999! ¦ (10^6)! + 1
        10^{12} ¦ \frac{(10^{12})!}{(10^{12} - 1)!} ¦ \binom{10^{12}}{1} ¦ \frac{10^{10^{10} + 12}}{10^{10^{10}}} ≠ 10^{10^{12}}
        1 ¦ 1^{9^{9^9}} ¦ (-1)^{10^{100}} ≠ 1 + 10^{-10^{10}} ¦ 1 + \frac{1}{(10^9)!}
        2^{2024}\sqrt2 ¦ 2^{2024.5} ≠ 2^{2024}\sqrt2 + 1
        2^{2^n} ¦ 4^{2^{n-1}} ≠ 2^{2n}
    """,
}


def cases():
    for kind, table in TABLES.items():
        for line in table.strip().splitlines():
            same, _, different = line.partition("≠")
            gold, *rights = [cell.strip() for cell in same.split("¦")]
            wrongs = [cell.strip() for cell in different.split("¦") if cell]
            yield pytest.param(gold, [gold, *rights], wrongs, id=f"{kind}: {gold}")


@pytest.mark.parametrize(("gold", "rights", "wrongs"), list(cases()))
def test_boxed_answers(gold, rights, wrongs):
    outcomes = {answer: grade(rf"\boxed{{{answer}}}", gold).outcome for answer in rights + wrongs}

    mistakes = [answer for answer in rights if outcomes[answer] != "correct"]
    mistakes += [f"≠ {answer}" for answer in wrongs if outcomes[answer] != "wrong"]
    assert not mistakes, " ¦ ".join(mistakes)


def test_equivalence_for_voting_is_symmetric():
    assert equivalent("0.5", r"\frac12") and equivalent(r"\frac12", "0.5")
    assert not equivalent("m + n = 7", "8") and not equivalent("8", "m + n = 7")
    assert equivalent("m + n = 7", "7") == equivalent("7", "m + n = 7")
