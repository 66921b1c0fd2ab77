"""One tab of a real browser, as a person uses it. Whatever is expected of it is waited for."""

import io

import numpy as np
from PIL import Image
from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from tests.commands import eventually


class Tab:
    def __init__(self, driver, downloads):
        self.driver, self._downloads = driver, downloads

    def open(self, address):
        self.driver.get(address if isinstance(address, str) else address.as_uri())

    def run(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def find(self, css, text=""):
        script = (
            "[...document.querySelectorAll(arguments[0])].find(n => n.textContent.includes(arguments[1]))"
        )
        return eventually(lambda: self.run(script, css, text))

    def texts(self, css):
        """Of the elements that can be seen."""
        script = "[...document.querySelectorAll(arguments[0])].filter(n => n.checkVisibility(arguments[1]))"
        return self.run(f"{script}.map(n => n.innerText ?? '')", css, {"visibilityProperty": True}) or []

    def expect(self, css, text):
        eventually(lambda: " ".join(self.texts(css)), lambda found: text in found)

    def expect_all(self, css, texts):
        eventually(lambda: self.texts(css), lambda found: found == texts)

    def press(self, *keys):
        ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def click(self, css, text=""):
        def clicked():
            try:
                self.centred(css, text).click()
            except StaleElementReferenceException:
                return False
            return True

        eventually(clicked)

    def centred(self, css, text=""):
        node = self.find(css, text)
        self.run("arguments[0].scrollIntoView({block: 'center'})", node)
        return node

    def mouse_at(self, css, x, y):
        """Actions that begin at these pixels from the element's top left corner."""
        node = self.centred(css)
        offset = round(x - node.rect["width"] / 2), round(y - node.rect["height"] / 2)
        return ActionChains(self.driver, duration=0).move_to_element_with_offset(node, *offset)

    def choose(self, css, text):
        Select(self.centred(css)).select_by_visible_text(text)

    def fill(self, css, text):
        self.centred(css).send_keys(Keys.CONTROL, "a")
        self.find(css).send_keys(text)

    def value(self, css):
        return self.driver.find_element(By.CSS_SELECTOR, css).get_property("value")

    def picture(self, css):
        return np.asarray(Image.open(io.BytesIO(self.find(css).screenshot_as_png)).convert("RGB")).astype(int)

    def download(self, action):
        """The text of the ratings that the action saves."""
        action()
        file = self._downloads / "ratings.tsv"
        eventually(lambda: list(self._downloads.iterdir()) == [file] and file.stat().st_size)
        text = file.read_text()
        file.unlink()
        return text
